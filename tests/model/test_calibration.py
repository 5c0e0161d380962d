"""The 90% intervals, on worlds that are drawn from the model's own prior."""

import pytest

from tests.support import defects
from tests.support.worlds import coverage

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("num_levels", [0, 3])
def test_intervals_cover_the_truth_nine_times_in_ten(num_levels):
    assert 0.82 <= coverage(num_worlds=100, num_levels=num_levels) <= 0.95


def test_a_filter_that_does_not_drift_is_caught(monkeypatch):
    defects.no_drift(monkeypatch)
    assert coverage(num_worlds=20, num_levels=0) < 0.82


def test_intervals_that_are_too_wide_are_caught(monkeypatch):
    defects.draws_widened(monkeypatch)
    assert coverage(num_worlds=20, num_levels=0) > 0.95
