"""What keeps a part of a file from passing for the whole, and who may ask for one."""

import html
from collections.abc import Mapping
from typing import Any

import pynwb
from hdmf.backends.io import HDMFIO
from pynwb import NWBFile

from fastnwb._tables.columns import Stock
from fastnwb._urls import redact

# An entry for docval that no value satisfies, so that its complaint tells where to turn.
_REFUSED_ONLY = {
    "name": "only",
    "type": "none here; for a part, call fastnwb.FastNWBHDF5IO.read_nwb(path, only=...)",
    "doc": "an argument of fastnwb's FastNWBHDF5IO.read_nwb",
    "default": None,
}


def part_of(io: object) -> list[str] | None:
    """The entries of ``only``, or None for the whole file."""
    return getattr(io, "_fastnwb_only", None)


def refuse_only(arguments: Mapping[str, object]) -> None:
    if "only" in arguments:
        raise TypeError(
            "unrecognized argument: 'only'. enable() adds no arguments to pynwb's calls; for a "
            "part of a file, use fastnwb.FastNWBHDF5IO(path).read(only=...)"
        )


def read_whole(stock: Stock, io: HDMFIO, *args: Any, **kwargs: Any) -> NWBFile:
    refuse_only(kwargs)
    return stock(io, *args, **kwargs)


def explain_only_in_read_nwb(enabled: bool) -> None:
    """``pynwb.read_nwb`` is edited in place, since programs import and pickle it by its name."""
    if hasattr(pynwb, "read_nwb"):
        arguments = pynwb.read_nwb.__docval__["args"]
        others = [argument for argument in arguments if argument is not _REFUSED_ONLY]
        arguments[:] = [*others, _REFUSED_ONLY] if enabled else others


def export(stock: Stock, io: HDMFIO, *args: Any, **kwargs: Any) -> object:
    if (only := part_of(args[0] if args else kwargs.get("src_io"))) is not None:
        raise ValueError(
            f"cannot export a file of which only {only} was read, since the rest would be lost; "
            "open it again, and read all of it"
        )
    return stock(io, *args, **kwargs)


def file_repr(stock: Stock, nwb: NWBFile) -> str:
    notice = _notice(nwb)
    return stock(nwb) if notice is None else f"{notice}\n{stock(nwb)}"


def file_repr_html(stock: Stock, nwb: NWBFile) -> str:
    notice = _notice(nwb)
    return stock(nwb) if notice is None else f"<p><b>{html.escape(notice)}</b></p>{stock(nwb)}"


def file_copy(stock: Stock, nwb: NWBFile) -> NWBFile:
    """Pass the notice on to the copy, which has no IO to tell that it is a part."""
    copy = stock(nwb)
    if notice := _notice(nwb):
        vars(copy)["_fastnwb_notice"] = notice
    return copy


def _notice(nwb: NWBFile) -> str | None:
    io = getattr(nwb, "read_io", None)
    if io is None or (only := part_of(io)) is None:
        return vars(nwb).get("_fastnwb_notice")
    return f"A part of {redact(str(io.source))}, read with only={only}"
