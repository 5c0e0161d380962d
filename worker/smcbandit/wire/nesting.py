"""How deeply JSON is nested, found without parsing it."""

from itertools import accumulate

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes
_OTHERS = bytes(set(range(256)) - set(b'[{]}"'))


def nesting_of(text: bytes) -> int:
    """A scalar has 0, and `{"a": []}` has 2. It takes linear time, whatever the text."""
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _OTHERS)
    outside_strings = b"".join(marks.split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")), default=0)
