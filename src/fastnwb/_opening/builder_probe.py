"""The self-check of `BuilderReader`: a tiny file in memory, read by it and by hdmf."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np
from hdmf.backends.hdf5 import HDF5IO
from hdmf.backends.hdf5.h5tools import SPEC_LOC_ATTR
from hdmf.build import Builder, BuildManager, TypeMap
from hdmf.query import HDMFDataset
from hdmf.utils import StrDataset

from fastnwb._opening.builders import BuilderReader
from fastnwb._patching.technique import Calls, Technique, file_in_memory
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.metadata.decoding import MetadataReader


@contextmanager
def _probe() -> Iterator[Calls]:
    with file_in_memory() as file:
        _fill(file)
        manager = BuildManager(TypeMap())

        def read_builders() -> object:
            handle = h5py.File(file.id.reopen())
            with HDF5IO(file=handle, mode="r", manager=manager) as io:
                if BUILDERS.is_on():
                    metadata = MetadataReader(handle.id, FileInfo(handle), b"/", lambda: None)
                    root = BuilderReader(io, metadata).read()
                else:
                    root = inspect.unwrap(HDF5IO.read_builder)(io)  # not under enable()
                found = io.get_builder(handle["group/numbers"])
                return _describe(root, io) | {"get_builder": found.path}

        yield {"the builders of a file": read_builders}


def _fill(file: h5py.File) -> None:
    """Write the common kinds of things that `BuilderReader` does not hand over to hdmf."""
    group = file.create_group("group")
    numbers = group.create_dataset("numbers", data=np.ones((1, 2), "f4"))
    group["number"], group["text"], group["texts"] = 1, " Text ", [" Text "]
    group["fixed"] = np.array([b" Text "])
    group["references"] = np.array([numbers.ref], h5py.ref_dtype)
    group.attrs.update(word=" Text ", words=[" Text "], reference=numbers.ref)
    numbers.attrs.update(number=np.float32(0.1), fixed=np.bytes_(b" Text "))
    file["link"], file["broken"] = h5py.SoftLink("/group/numbers"), h5py.SoftLink("/nowhere")
    file.attrs[SPEC_LOC_ATTR] = file.create_group("specifications").ref


def _describe(builder: Builder, io: HDF5IO) -> dict[str, str]:
    """All that a builder and its members hold, private attributes included, as text by path."""
    # Its items are its data, and the dicts of its attributes and of its members.
    held = {
        "is_written": io.get_written(builder),
        **dict(dict.items(builder)),
        **dict(sorted(vars(builder).items())),
    }
    found = {f"{builder.path}.{name}": _as_text(value) for name, value in held.items()}
    for kind in ("groups", "datasets", "links"):
        for member in held.get(kind, {}).values():
            found |= _describe(member, io)
    return found


def _as_text(value: Any) -> str:
    kinds = type(value).__mro__  # quicker than isinstance, for abstract classes
    if Builder in kinds:
        value = value.path
    elif dict in kinds:
        value = {name: _as_text(item) for name, item in value.items()}
    elif StrDataset in kinds or HDMFDataset in kinds:
        value = None  # the class tells how it reads
    elif np.ndarray in kinds:
        value = value.dtype.str, value.tolist()
    elif np.dtype in kinds:
        value = value.str, value.metadata
    return f"{kinds[0].__name__} {value!r}"


BUILDERS = Technique(
    "builders", "Opening files, and above all parts of them, is slower now", _probe
)
