"""Prints the figures that docs/testing.md gives: `python -m tests.model.figures`."""

import numpy as np
import pytest

from tests.model import test_contexts as contexts
from tests.model import test_exact_posterior as exact
from tests.model import test_exploration as exploration
from tests.model import test_full_covariance as full
from tests.model import test_long_run as long_run
from tests.model import test_rough_traffic as rough
from tests.model import test_time as time
from tests.stream import test_holdout as holdout
from tests.support import defects
from tests.support.worlds import MINUTE_MS, coverage

if __name__ == "__main__":
    patch = pytest.MonkeyPatch()
    defects.no_dispersion(patch)
    batched = [
        exact.errors(exact.in_batches(*case, n), *case) for case in exact.CASES for n in (1, 20)
    ]
    print("batches: worst mean, sd", *map(max, zip(*batched, strict=True)))
    singly = [each for seed in range(4) for each in exact.one_at_a_time(seed)]
    print("one at a time: worst mean, sd", *map(max, zip(*singly, strict=True)))
    errors, ratios = np.hstack([contexts.against_dense(seed, patch) for seed in range(6)])
    print("contexts: rms error; sds", np.mean(errors**2) ** 0.5, np.quantile(ratios, [0.05, 0.95]))
    patch.undo()
    print("coverage at 300 sites", np.mean([contexts.Sites(seed).coverage() for seed in range(8)]))
    for dispersion in (1, 3, 5):
        print("coverage, claimed, right, dispersion", rough.calibration(60, dispersion))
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
    print("false alarms of the lift", holdout.miss_rate(200, lift=0))
    print("the same, in clumps", holdout.miss_rate(200, lift=0, dispersion=5))
