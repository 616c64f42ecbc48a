"""Keeps the last result of a slow function of arrays.

A sample's fit takes long, and the same one is needed by a run's last reports and by a settlement's.
"""

import hashlib
from collections.abc import Callable

import numpy as np


def remembering[T](function: Callable[..., T]) -> Callable[..., T]:
    """Its arguments must be arrays, and no caller may change its result."""
    last: tuple[list[object], T] | None = None

    def remembered(*arrays: np.ndarray) -> T:
        nonlocal last
        key: list[object] = [
            (array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()) for array in arrays
        ]
        found = last  # another thread may replace it meanwhile
        if found is None or found[0] != key:
            found = last = None  # or two fits would be held at once
            found = last = key, function(*arrays)
        return found[1]

    return remembered
