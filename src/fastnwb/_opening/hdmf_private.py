"""Every use of a private name of hdmf in opening a file, and the releases that each is safe with.

Three techniques make opening quicker: shared type maps (type_maps.py), cached checks of arguments
(docval_cache.py), and a reader of builders (builders.py). On a release that a technique was not
checked against, hdmf does that work itself.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import h5py
import hdmf
import hdmf.utils
import pynwb
from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import Builder, DatasetBuilder, GroupBuilder

from fastnwb._settings import settings

Technique: TypeAlias = Literal["type maps", "arguments", "builders"]
NodeT = TypeVar("NodeT", GroupBuilder, DatasetBuilder)

# The releases whose source each technique was checked against, as (major, minor).
KNOWN: dict[Technique, dict[str, set[tuple[int, ...]]]] = {
    "type maps": {"hdmf": {(6, 2)}, "pynwb": {(4, 2)}},
    "arguments": {"hdmf": {(6, 2)}},
    "builders": {"hdmf": {(6, 2)}},
}
INSTALLED = {
    package.__name__: tuple(int(n) for n in package.__version__.split(".")[:2] if n.isdigit())
    for package in (hdmf, pynwb)
}


def may_share(technique: Literal["type maps", "arguments"]) -> bool:
    """Whether to use a technique by which one opening takes over what another has made."""
    return settings.fast_open and is_known(technique)


def is_known(technique: Technique) -> bool:
    """Whether a technique was checked against the releases that are installed."""
    return all(INSTALLED[name] in versions for name, versions in KNOWN[technique].items())


# The attributes in which a type map keeps the classes that it has generated, and its mappers.
CLASS_TABLES = ("_TypeMap__ns_dt_to_container_cls", "_TypeMap__container_cls_to_ns_dt")
MAPPERS = "_TypeMap__mappers"

# One entry of a docval decorator.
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
    return vars(hdmf.utils)["__parse_args"]


def set_argument_parser(parser: ParseArguments) -> None:
    vars(hdmf.utils)["__parse_args"] = parser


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
        self.wrap_text: Callable[[h5py.Dataset], h5py.Dataset] = io._check_str_dtype


def _new_builder(kind: type[NodeT], name: str, source: str, attributes: dict[str, object]) -> NodeT:
    """A builder as ``BaseBuilder.__init__`` leaves it.

    hdmf's constructors make checked calls for each attribute and member. Even with the checks
    cached, a file of many series takes a quarter longer to open with them.
    """
    # h5py gives a name that is not UTF-8 as bytes. Have hdmf raise its own error for that.
    if bytes in map(type, attributes):
        kind(name, attributes=attributes)
    builder = dict.__new__(kind)
    vars(builder).update(
        _Builder__name=name,
        _Builder__parent=None,
        _Builder__source=source,
        _Builder__matched_spec=None,
        _BaseBuilder__location=None,
    )
    dict.__setitem__(builder, "attributes", attributes)
    return builder


def new_group(
    name: str, source: str, attributes: dict[str, object], **members: Mapping[str, Builder | None]
) -> GroupBuilder:
    """Make what ``GroupBuilder(...)`` makes. ``members`` are its groups, datasets and links."""
    builder = _new_builder(GroupBuilder, name, source, attributes)
    kinds = builder.obj_type = dict.fromkeys(attributes, "attributes")
    children: list[Builder] = []
    for kind, given in members.items():
        named = {child.name: child for child in given.values() if child is not None}
        dict.__setitem__(builder, kind, named)
        kinds.update(dict.fromkeys(named, kind))
        children += named.values()
    # If two things have one name, hdmf decides what happens.
    if len(kinds) < len(attributes) + len(children):
        return GroupBuilder(name, attributes=attributes, source=source, **members)
    for child in children:
        if child.parent is None:
            child.parent = builder
    return builder


def new_dataset(
    name: str,
    source: str,
    attributes: dict[str, object],
    data: object,
    dtype: object,
    maxshape: tuple[int | None, ...],
) -> DatasetBuilder:
    """Make what ``DatasetBuilder(...)`` makes."""
    builder = _new_builder(DatasetBuilder, name, source, attributes)
    builder["data"] = data
    vars(builder).update(
        _DatasetBuilder__dimension_labels=None,
        _DatasetBuilder__chunks=False,
        _DatasetBuilder__matched_spec_shape=None,
        _DatasetBuilder__maxshape=maxshape,
        _DatasetBuilder__dtype=dtype,
        _DatasetBuilder__name=name,
    )
    return builder
