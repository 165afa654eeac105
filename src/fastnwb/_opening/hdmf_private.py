"""The private names of hdmf and pynwb that opening a file uses.

Each belongs to a technique, which is turned off if the name is gone or means something else.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import h5py
import hdmf.utils
import pynwb
from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import Builder, DatasetBuilder, GroupBuilder, TypeMap

from fastnwb._patching.signatures import takes

# What a docval decorator says of one argument.
Argument: TypeAlias = Mapping[str, Any]
# The function with which docval checks a call. It takes the docval, the call's args and kwargs, and
# enforce_type, enforce_shape, allow_extra and allow_positional. It returns the arguments by name
# under "args", and lists of errors and warnings beside them.
ParseArguments: TypeAlias = Callable[
    [Sequence[Argument], Sequence[object], dict[str, object], bool, bool, bool, object],
    Mapping[str, Any],
]


def argument_parser() -> ParseArguments:
    """The parser that is in force. docval looks it up anew at each call."""
    return getattr(hdmf.utils, "__parse_args")


def set_argument_parser(parser: ParseArguments) -> None:
    setattr(hdmf.utils, "__parse_args", parser)


def registered_type_map() -> TypeMap:
    """The type map in which pynwb registers classes, and of which each opening gets a copy."""
    if takes(pynwb.get_type_map, "copy"):
        return pynwb.get_type_map(copy=False)
    return getattr(pynwb, "__TYPE_MAP")


def file_of(io: HDF5IO) -> object:
    return getattr(io, "_file", None)


class ReaderState:
    """What an ``HDF5IO`` remembers of the builders that it has read, and how it reads them."""

    def __init__(self, io: Any) -> None:
        self.file: h5py.File = io._file
        # By file name: a dict of builders by their objects' handles, or a `BuildersByAddress`.
        self.built: dict[str, Any] = io._HDF5IO__built
        self.roots: dict[h5py.File, GroupBuilder] = io._HDF5IO__read
        # The targets of external links, whose files the IO closes with its own.
        self.open_links: list[h5py.HLObject] = io._HDF5IO__open_links
        self.mark_written: Callable[[Builder], None] = io._written_builders.set_written
        # These two take an object and the name for its builder, and a group also paths to ignore.
        self.read_group: Callable[[h5py.HLObject, str, set[str]], GroupBuilder]
        self.read_group = io._HDF5IO__read_group
        self.read_dataset: Callable[[h5py.Dataset, str], DatasetBuilder] = io._HDF5IO__read_dataset
        self.read_attributes: Callable[[h5py.HLObject], dict[str, object]] = io._HDF5IO__read_attrs
        self.wrap_text: Callable[[h5py.Dataset], h5py.Dataset] = io._check_str_dtype
