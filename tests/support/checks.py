"""Oracles and assertions."""

import tracemalloc

import numpy as np
import pytest

from fastnwb._patching.compare import difference


def assert_same(got, want, where="result"):
    found = difference(got, want, where)
    assert found is None, found


def numpy_answer(array, key):
    """NumPy's answer, but with a single index array left in its place, as h5py leaves it."""
    parts = list(key) if isinstance(key, tuple) else [key]
    listed = [p for p in parts if np.ndim(p) > 0]
    if len(listed) == 1 and not (np.ndim(listed[0]) > 1 and np.asarray(listed[0]).dtype == bool):
        is_scalar = [isinstance(p, (int, np.integer)) for p in parts]
        array = array[tuple(slice(None) if np.ndim(p) > 0 else p for p in parts)]
        parts = [
            p if np.ndim(p) > 0 or p is Ellipsis else slice(None)
            for p, scalar in zip(parts, is_scalar, strict=True)
            if not scalar
        ]
    result = array[tuple(parts)]
    return result[()] if isinstance(result, np.ndarray) and not result.ndim else result


def assert_fresh(result):
    """Writable, C-contiguous, and keeping no more memory alive than it shows."""
    if isinstance(result, np.ndarray):
        assert result.flags.writeable
        assert result.flags.c_contiguous
        assert bytes_kept_alive(result) == result.nbytes


def with_peak(read):
    """The result, and the most memory that was allocated on the way to it."""
    tracemalloc.start()
    try:
        return read(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def refusal(kind, read):
    """The message of the error that ``read`` must raise, and the most memory that it took."""

    def message():
        with pytest.raises(kind) as caught:
            read()
        return str(caught.value)

    return with_peak(message)


def bytes_kept_alive(array):
    while array.base is not None:
        array = array.base
    return array.nbytes
