"""Every use of a private part of hdmf in opening a file, and the versions that each one knows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import h5py
import hdmf
import hdmf.utils
import pynwb
from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import Builder, DatasetBuilder, GroupBuilder

from fastnwb._settings import settings

Technique: TypeAlias = Literal["type maps", "arguments", "builders"]
Made = TypeVar("Made", GroupBuilder, DatasetBuilder)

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
    return all(INSTALLED[name] in versions for name, versions in KNOWN[technique].items())


# The attributes in which a type map keeps the classes that it has generated, and its mappers.
CLASS_TABLES = ("_TypeMap__ns_dt_to_container_cls", "_TypeMap__container_cls_to_ns_dt")
MAPPERS = "_TypeMap__mappers"

# One entry of a docval decorator.
Argument: TypeAlias = Mapping[str, Any]


class ParseArguments(Protocol):
    """Gives the arguments by name under "args", and lists of errors and warnings beside them."""

    def __call__(
        self,
        validator: Sequence[Argument],
        args: Sequence[object],
        kwargs: dict[str, object],
        **options: Any,
    ) -> Mapping[str, Any]: ...


def argument_parser() -> ParseArguments:
    """The function that docval calls, and looks up anew each time."""
    return vars(hdmf.utils)["__parse_args"]


def set_argument_parser(parser: Callable[..., object]) -> None:
    vars(hdmf.utils)["__parse_args"] = parser


class ReaderState:
    """What an ``HDF5IO`` remembers of the builders that it has read, and its ways to read them."""

    def __init__(self, io: Any) -> None:
        self.file: h5py.File = io._file
        # By file name, and then by the low-level handle of the object.
        self.built: dict[str, Any] = io._HDF5IO__built
        self.roots: dict[h5py.File, GroupBuilder] = io._HDF5IO__read
        self.open_links: list[h5py.HLObject] = io._HDF5IO__open_links
        self.mark_written: Callable[[Builder], None] = io._written_builders.set_written
        self.read_group: Callable[..., GroupBuilder] = io._HDF5IO__read_group
        self.read_dataset: Callable[..., DatasetBuilder] = io._HDF5IO__read_dataset
        self.wrap_text: Callable[[h5py.Dataset], object] = io._check_str_dtype


def _blank(kind: type[Made], name: str, source: str, attributes: dict[str, object]) -> Made:
    if bytes in map(type, attributes):  # h5py's name for what is not UTF-8, which hdmf refuses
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
    name: str,
    source: str,
    attributes: dict[str, object],
    **members: Mapping[str, Builder | None],
) -> GroupBuilder:
    """``GroupBuilder(...)`` without a checked call for each attribute and member."""
    builder = _blank(GroupBuilder, name, source, attributes)
    kinds = builder.obj_type = dict.fromkeys(attributes, "attributes")
    children: list[Builder] = []
    for kind, given in members.items():
        named = {child.name: child for child in given.values() if child is not None}
        dict.__setitem__(builder, kind, named)
        kinds.update(dict.fromkeys(named, kind))
        children += named.values()
    if len(kinds) < len(attributes) + len(children):  # one name for two things, which hdmf refuses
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
    """``DatasetBuilder(...)`` without a checked call for each attribute."""
    builder = _blank(DatasetBuilder, name, source, attributes)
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


def file_of(io: HDF5IO) -> object:
    return getattr(io, "_file", None)
