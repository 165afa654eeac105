"""An opened file as plain values, to compare with stock's."""

import warnings

import h5py
import numpy as np
from hdmf.build import Builder, DatasetBuilder, GroupBuilder, ReferenceBuilder
from hdmf.container import AbstractContainer, Data
from hdmf.query import HDMFDataset
from hdmf.utils import StrDataset


def plain(value):
    kind = type(value).__name__
    if isinstance(value, AbstractContainer):
        return kind, path_of(value)
    if isinstance(value, Builder):
        return kind, value.path, value.source
    if isinstance(value, ReferenceBuilder):
        return kind, plain(value.builder)
    if isinstance(value, (StrDataset, HDMFDataset)):
        return kind, plain(value.dset if isinstance(value, StrDataset) else value.dataset)
    if isinstance(value, h5py.Dataset):
        return kind, value.name, value.shape, plain(value.dtype)
    if isinstance(value, np.dtype):
        return str(value), str(value.metadata)
    if isinstance(value, dict):
        return kind, [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return kind, [plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return kind, plain(value.dtype), value.flags.writeable, plain(value.tolist())
    return kind, repr(value)


def path_of(container):
    return "" if container.parent is None else f"{path_of(container.parent)}/{container.name}"


def containers(container):
    """By path, in the order of the children."""
    fields = {
        **container.fields,
        **({"data": container.data} if isinstance(container, Data) else {}),
    }
    kinds = [kind.__name__ for kind in type(container).__mro__]
    found = {
        path_of(container): (kinds, container.modified, container.container_source, plain(fields))
    }
    for child in container.children:
        found |= containers(child)
    return found


def builders(builder, io):
    """All that a builder and those below it hold, hdmf's private attributes included."""
    own = {name: value for name, value in vars(builder).items() if "matched_spec" not in name}
    found = [(plain(builder), sorted(vars(builder)), plain(dict(sorted(own.items()))))]
    found += [plain(dict(dict.items(builder))), io.get_written(builder)]
    if isinstance(builder, GroupBuilder):
        for member in (
            *builder.groups.values(),
            *builder.datasets.values(),
            *builder.links.values(),
        ):
            found += builders(member, io)
    elif isinstance(builder, DatasetBuilder) and isinstance(builder.data, h5py.Dataset):
        found.append(io.get_builder(builder.data) is builder)
    return found


def outcome(open_io):
    """What opening and reading gives, or raises, and what it warns of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with open_io() as io:
                root = builders(io.read_builder(), io)
                nwb = io.read()
                result = (
                    root,
                    list(containers(nwb).items()),
                    list(map(path_of, nwb.objects.values())),
                )
        except Exception as error:
            result = type(error), str(error.args[-1])
    return result, [
        (w.category, str(w.message)) for w in caught if w.category is not ResourceWarning
    ]
