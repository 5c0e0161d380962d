import json

from hypothesis import given, settings
from hypothesis import strategies as st

from smcbandit.wire.nesting import nesting_of

TEXT = st.text(alphabet='[]{}"\\é\x01ÿ', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
)


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(VALUES, st.booleans())
def test_it_is_the_depth_of_the_parsed_value(value, escaped):
    assert nesting_of(json.dumps(value, ensure_ascii=escaped).encode()) == depth(value)
