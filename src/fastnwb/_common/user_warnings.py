"""Give a warning that names the user's own line, however deep in the libraries it arises."""

import sys
import warnings
from types import FrameType

# The user's own call is the first one outside these packages.
LIBRARIES = ("contextlib", "fastnwb", "h5py", "hdmf", "hdmf_zarr", "pynwb")


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn as from the line at which the user has called one of the `LIBRARIES`."""
    warnings.warn(message, category, stacklevel=len(library_frames()) + 1)


def library_frames() -> list[FrameType]:
    """The frames from that of the caller out to that of the function which the user has called."""
    frames = [sys._getframe(1)]
    while (caller := frames[-1].f_back) and package_of(caller) in LIBRARIES:
        frames.append(caller)
    return frames


def package_of(frame: FrameType) -> str:
    """The name of the top-level package whose code a frame runs."""
    return str(frame.f_globals.get("__name__")).partition(".")[0]
