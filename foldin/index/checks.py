"""What the indexes ask of their arguments. Kernels check no bounds, so everything is checked here."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from foldin.arrays import Array

Metric = Literal["cosine", "dot"]

# Far above any embedding, and low enough that a sum of squares cannot overflow float32.
LARGEST_VALUE = 1e15


def check_metric(metric: str, biases: object = None) -> None:
    if metric not in get_args(Metric):
        raise ValueError(f'metric must be "cosine" or "dot", not {metric!r}')
    if metric == "cosine" and biases is not None:
        raise ValueError('biases add to a dot product: pass metric="dot", or leave them out')


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def as_floats(name: str, values: ArrayLike, *shape: int | None) -> Array:
    """`values` as finite, contiguous float32 of the given shape, where None is any length."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} must be a dense array of real numbers, not of {array.dtype}")
    if array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {array.shape}")
    # The extremes reveal NaN too, and need no temporary the size of the array.
    if array.size and not -LARGEST_VALUE <= float(array.min()) <= float(array.max()) <= LARGEST_VALUE:
        at = np.argwhere(~(np.abs(array.astype(np.float64)) <= LARGEST_VALUE))[0].tolist()
        raise ValueError(
            f"{name}{at} is {array[tuple(at)]}; values must be finite, within ±{LARGEST_VALUE:g}"
        )
    return np.ascontiguousarray(array, dtype=np.float32)


def as_rows(name: str, values: ArrayLike, end: int = 2**31 - 1) -> Array:
    """`values` as int32 positions below `end`."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a flat array of whole numbers, not {array.dtype} {array.shape}")
    if array.size and not 0 <= array.min() <= array.max() < end:
        raise ValueError(f"{name} must lie in 0..{end - 1}, but span {array.min()}..{array.max()}")
    return np.ascontiguousarray(array, dtype=np.int32)


def as_mask(allowed: Array) -> Array:
    """`allowed` as contiguous uint8, without a copy."""
    if allowed.ndim != 1 or allowed.itemsize != 1 or not allowed.flags.c_contiguous:
        raise ValueError(f"allowed must be contiguous, one byte per row, not {allowed.dtype} {allowed.shape}")
    return allowed.view(np.uint8)


def check_query(asked: Array, dim: int, count: int, effort: float) -> None:
    """This runs on every search, so the kernel checks the query's values."""
    if asked.shape != (dim,):
        raise ValueError(f"the query must have shape ({dim},) like the indexed vectors, not {asked.shape}")
    if type(count) is not int or count < 0:
        check_count("the number of rows wanted", count, 0)
    if not effort > 0:
        raise ValueError(f"effort must be above 0, not {effort!r}")
