"""Where a campaign lives."""

from kafka.partitioner import murmur2


def home_partition(campaign_id: str, num_partitions: int) -> int:
    """The partition that Java's and kafka-python's producers choose for this key."""
    return (int(murmur2(campaign_id.encode())) & 0x7FFFFFFF) % num_partitions
