"""Prints the figures that docs/testing.md gives: `python -m tests.model.figures`."""

from tests.model import test_exact_posterior as exact
from tests.model import test_exploration as exploration
from tests.model import test_full_covariance as full
from tests.model import test_long_run as long_run
from tests.model import test_time as time
from tests.stream import test_holdout as holdout
from tests.support.worlds import MINUTE_MS, coverage

if __name__ == "__main__":
    batched = [
        exact.errors(exact.in_batches(*case, n), *case) for case in exact.CASES for n in (1, 20)
    ]
    print("batches: worst mean, sd", *map(max, zip(*batched, strict=True)))
    singly = [each for seed in range(4) for each in exact.one_at_a_time(seed)]
    print("one at a time: worst mean, sd", *map(max, zip(*singly, strict=True)))
    print("ratios of sds to the full filter's", full.compare(level_noise=0.05**2)[1])
    print("coverage without and with context", coverage(100, 0), coverage(100, 3))
    print(
        "loss at 5 s and 10 min",
        time.typical_loss(5000, 40),
        time.typical_loss(10 * MINUTE_MS, 160),
    )
    print("distinct values after a week", time.after_a_week())
    print("coverage and distinct values after 90 days", long_run.after_ninety_days(40))
    print(
        "hours to find", sorted(map(exploration.hours_to_find_the_worst_arm_turned_best, range(12)))
    )
    print("false alarms of the lift", holdout.miss_rate(300, lift=0))
