"""One budget for all that a worker's partitions keep: "Memory" in docs/operations.md.

Sizes are estimates, not measurements, so that what is refused does not depend on the allocator.
Each allows for the copy that a checkpoint makes.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from smcbandit.wire.inputs import OUTCOME_KINDS, Input
from smcbandit.wire.rejections import Reason, Refusal

ID_BYTES = 50
WAITING_BYTES = 1500  # of an outcome with the longest ids
COPY_BYTES = 130  # of one that waits without them
LEDGER_ENTRY_BYTES = 120
_CELL_BYTES, _FEATURE_BYTES = 900, 250

_PROGRAM_BYTES = 350_000_000  # Python, the kernels and the Kafka clients
_WORKING_SHARE = 0.15  # for the batch in hand, a model's update, and errors in the estimates
_LION_SHARE = 4  # a campaign may hold this many times what is still free
_KEPT_FROM_NEWCOMERS = 0.1
_KEPT_FROM = {Input.CLICKS: 0.25, Input.CONVERSIONS: 0.15}
_LARGEST_MODEL = 0.25
_KEPT_FOR_COPIES = 0.1

OUT_OF_MEMORY = Refusal(Reason.OUT_OF_MEMORY, "see limits.memory_bytes")


def cell_bytes(num_features: int) -> int:
    return _CELL_BYTES + _FEATURE_BYTES * num_features


class MemoryBudget:
    def __init__(self, limit_bytes: int) -> None:
        """`limit_bytes` is for the whole process."""
        self.size = max(int((1 - _WORKING_SHARE) * limit_bytes) - _PROGRAM_BYTES, limit_bytes // 10)
        self.used = 0

    @property
    def free(self) -> int:
        return self.size - self.used

    @property
    def is_ample(self) -> bool:
        return self.used < self.size // 2

    def room_for_copies(self, held: int, num_partitions: int) -> int:
        """How many one join may keep, given that it has `held`. They give way to all else, but for
        a share that a worker could afford if it had every partition."""
        assured = _KEPT_FOR_COPIES * self.size / num_partitions
        return int(max(assured, held * COPY_BYTES + self.size // 3 - self.used) // COPY_BYTES)

    def can_restore(self, size: int) -> bool:
        """With a margin, so that a worker that was full can always go on from where it was."""
        return size <= self.free + _WORKING_SHARE / 2 * self.size

    def recount(self, sizes: Iterable[int]) -> None:
        """After a task has gone, given the sizes of those that are left."""
        self.used = sum(sizes)


class Footprint:
    """What one partition holds of the budget, by campaign."""

    def __init__(self, budget: MemoryBudget) -> None:
        self.budget = budget
        self.total = 0
        self._models: Counter[str] = Counter()
        self._events = {source: Counter[str]() for source in OUTCOME_KINDS}  # in each join
        self._shared = 0

    def allows(self, campaign_id: str, size: int) -> bool:
        """The more a campaign holds the sooner it is refused, so one cannot crowd out the rest."""
        held = self._models.get(campaign_id, 0) + self._events[Input.CLICKS].get(campaign_id, 0)
        return held + size <= _LION_SHARE * (self.budget.free - size)

    def allows_lasting(self, source: Input, campaign_id: str, size: int) -> bool:
        """For the conversions' join. It keeps ids for days, so it gives way before impressions
        must: first its clicks, and then its conversions."""
        spare = self.budget.free - size - _KEPT_FROM[source] * self.budget.size
        return self._events[Input.CONVERSIONS].get(campaign_id, 0) + size <= _LION_SHARE * spare

    def allows_model(self, campaign_id: str, size: int) -> bool:
        """`size` is its whole size, once it has grown."""
        budget, growth = self.budget, size - self._models[campaign_id]
        reserve = 0 if campaign_id in self._models else _KEPT_FROM_NEWCOMERS * budget.size
        fits = size <= _LARGEST_MODEL * budget.size and growth + reserve <= budget.free
        return growth <= 0 or fits

    def add_events(self, join: Input, campaign_id: str, size: int) -> None:
        self._events[join][campaign_id] += size
        self._change(size)

    def set_events(self, join: Input, sizes: Mapping[str, int]) -> None:
        self._change(sum(sizes.values()) - self._events[join].total())
        self._events[join] = Counter(sizes)

    def set_model(self, campaign_id: str, size: int) -> None:
        self._change(size - self._models.pop(campaign_id, 0))
        if size:
            self._models[campaign_id] = size

    def set_shared(self, size: int) -> None:
        """What belongs to no one campaign."""
        self._change(size - self._shared)
        self._shared = size

    def _change(self, size: int) -> None:
        self.total += size
        self.budget.used += size
