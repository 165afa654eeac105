"""Patches that keep a part of a file from passing for the whole.

A part is what a read returns if it leaves anything out. It cannot be exported, and its repr says
what it is.
"""

import html
from collections.abc import Callable

from hdmf.backends.hdf5 import HDF5IO
from hdmf.backends.io import HDMFIO
from pynwb import NWBFile

from fastnwb._opening.hdmf_private import file_of
from fastnwb._patching.originals import Method, P, R
from fastnwb._plugin.io_state import state_of

# The attribute in which the copy of a part keeps its notice.
_COPIED_NOTICE = "_fastnwb_notice"


def hdmfio_export(
    original: Method[HDMFIO, P, R], io: HDMFIO, /, *args: P.args, **kwargs: P.kwargs
) -> R:
    """Refuse to export a part, or a file whose linked data is out of reach."""
    source = args[0] if args else kwargs.get("src_io")
    if isinstance(source, HDF5IO) and file_of(source) and not state_of(source, attach=False).part:
        source.read_builder()  # as the export is about to
    state = state_of(source, attach=False)
    for path, cause in state.broken_links.items():
        raise ValueError(f"cannot export {state.name}, since {path[1:]} would be lost: {cause}")
    part = state.part
    if part is not None:
        raise ValueError(
            f"cannot export a file that was read with {part}, since the rest would be lost; "
            "open it again, and read all of it"
        )
    return original(io, *args, **kwargs)


def nwbfile_repr(original: Callable[[NWBFile], str], nwb: NWBFile) -> str:
    notice = _notice(nwb)
    return f"{notice}\n{original(nwb)}" if notice else original(nwb)


def nwbfile_repr_html(
    original: Method[NWBFile, P, str], nwb: NWBFile, /, *args: P.args, **kwargs: P.kwargs
) -> str:
    notice, page = _notice(nwb), original(nwb, *args, **kwargs)
    return f"<p><b>{html.escape(notice)}</b></p>{page}" if notice else page


def nwbfile_copy(
    original: Method[NWBFile, P, R], nwb: NWBFile, /, *args: P.args, **kwargs: P.kwargs
) -> R:
    """Pass the notice on to the copy, which has no IO to tell that it is a part.

    The copy may be written, as it is the user's own new file.
    """
    copy = original(nwb, *args, **kwargs)
    if notice := _notice(nwb):
        setattr(copy, _COPIED_NOTICE, notice)
    return copy


def _notice(nwb: NWBFile) -> str | None:
    """Return the line that heads the repr of a part, or None for a whole file."""
    state = state_of(getattr(nwb, "read_io", None), attach=False)
    if state.part is None:
        return getattr(nwb, _COPIED_NOTICE, None)
    return f"A part of {state.name}, read with {state.part}"
