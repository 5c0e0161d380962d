"""Names for the kinds of array that the package passes around, and two ways to make one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Int16s = NDArray[np.int16]
Int32s = NDArray[np.int32]
Objects = NDArray[np.object_]
Bools = NDArray[np.bool_]
Keys = NDArray[np.uint64]  # hashes


def grown(array: Floats, axis: int = 0, by: int = 1) -> Floats:
    """With zeros at the end of that axis. `np.pad` takes ten times as long."""
    longer = np.zeros([length + by * (own == axis) for own, length in enumerate(array.shape)])
    longer[tuple(map(slice, array.shape))] = array
    return longer


def positions_in(known: Sequence[str], names: Sequence[str]) -> Ints:
    positions = {name: position for position, name in enumerate(known)}
    return np.fromiter(map(positions.__getitem__, names), np.int64, len(names))
