"""Warn of a column of 0 and 1 that is used as a key, where a mask was meant."""

import inspect
import warnings

from fastnwb._selection.axes import Array

# On a shorter axis, a key such as [0, 1, 1] may well mean what it says.
FEWEST_FLAGS = 4
LIBRARIES = ("fastnwb", "h5py", "hdmf", "pynwb")


def looks_like_flags(picks: Array, length: int) -> bool:
    """Whether there is an integer for each index of the axis, and none but 0 and 1."""
    if picks.shape != (length,) or length < FEWEST_FLAGS or picks.dtype.kind not in "iu":
        return False
    return bool(picks.item(-1) <= 1 and picks.max() <= 1 and picks.min() >= 0)


def warn_of_flags(key: object) -> None:
    """Warn if ``key`` is what the user passed.

    Regions, enums and ragged columns make such keys of their own, and these come through the
    same methods as the user's. Only the arguments of the outermost call tell them apart.
    """
    frame, level = inspect.currentframe(), 2
    while frame and frame.f_back and _is_library(frame.f_back.f_globals.get("__name__")):
        frame, level = frame.f_back, level + 1
    if frame is None:
        return
    names, positional, keywords, values = inspect.getargvalues(frame)
    if any(_holds(values.get(name), key) for name in (*names, positional, keywords) if name):
        warnings.warn(
            "this key has a 0 or a 1 for each element, and integers are positions, so it selects "
            "elements 0 and 1 over and over; if it holds flags, write np.asarray(key).astype(bool)",
            stacklevel=level,
        )


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _holds(argument: object, key: object) -> bool:
    if type(argument) is dict:
        argument = tuple(argument.values())
    return argument is key or (type(argument) is tuple and any(_holds(a, key) for a in argument))
