import numpy as np
import pytest

from smcbandit.server.page.board import Board
from smcbandit.server.page.history import MOST_POINTS, ShareHistory
from tests.support.decisions import decision
from tests.support.events import SECOND, T0


def test_a_long_history_stays_small_evenly_spread_and_ends_on_the_newest():
    history, length = ShareHistory(), 20_000
    for second in range(length + 1):
        share = second / length
        history.add(decision({"a": share, "b": 1 - share}, ts_ms=T0 + second * SECOND))
        assert len(history.times_ms) <= MOST_POINTS
    progress = (np.array(history.times_ms) - T0) / SECOND / length
    assert (progress[0], progress[-1]) == (0, 1)
    assert np.diff(progress).max() < 4 / MOST_POINTS
    assert np.abs(history.busiest(2)["a"] - progress).max() < 0.003


@pytest.mark.parametrize(
    ("text", "typed"),
    [("It\u2019s on", "it's"), ("Łódź", "LODZ"), ("إغلاق", "اغلاق"), ("Straße", "strasse")],
)
def test_a_search_finds_text_as_people_type_it(text, typed):
    board = Board()
    board.note("c", decision({"a": 1.0}, {"a": {"text": text}}))
    board.note("d", decision({"a": 1.0}, campaign_id="d"))
    assert [row.id for row in board.listing(typed, "all", 9, T0).rows] == ["c"]


def test_arms_come_and_go_and_time_never_runs_back():
    history = ShareHistory()
    history.add(decision({"old": 0.8, "gone": 0.2}, ts_ms=T0))
    history.add(decision({"old": 0.1, "small": 0.1, "new": 0.8}, ts_ms=T0 - 5))
    assert history.times_ms == [T0, T0]
    assert history.busiest(2) == {"old": [0.8, 0.1], "new": [0, 0.8]}
