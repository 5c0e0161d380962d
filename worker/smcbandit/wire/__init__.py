"""The messages that cross Kafka, their limits and their codecs."""
