"""Make the datasets that an IO has opened read through fastnwb."""

from collections.abc import Callable, Iterator

from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import Builder, DatasetBuilder, GroupBuilder, LinkBuilder, ReferenceBuilder

from fastnwb._hdf5.dataset import adopt_in_place, adopted_copy, is_stock
from fastnwb._hdf5.files import OpenFile, is_hdf5
from fastnwb._hdf5.streamed import open_without_chunk_cache
from fastnwb._plugin.seams import install
from fastnwb._tables.columns import unwrap


def read_builder(io: HDF5IO, stock: Callable[[], GroupBuilder]) -> GroupBuilder:
    file = getattr(io, "_file", None)
    if vars(io).get("_fastnwb_adopted") or not is_hdf5(file) or not file.id.valid or not install():
        return stock()
    facts = OpenFile(file, getattr(io, "_fastnwb_remote", None))
    # Under MPI every rank has to make the same calls, so reads stay as the user wrote them.
    if facts.driver == "mpio":
        return stock()
    streamed = facts.immutable and facts.medium != "local"
    handles = open_without_chunk_cache(file.id, facts.medium) if streamed else []
    root = stock()
    del handles
    files = {root.source: facts}
    for builder in _dataset_builders(root):
        dataset = unwrap(builder.data)
        if is_stock(dataset):
            # An external link leads to a file of its own.
            if builder.source not in files:
                files[builder.source] = OpenFile(dataset.file)
            adopt_in_place(dataset, files[builder.source])
    vars(io)["_fastnwb_adopted"] = True
    return root


def adopted(data: object) -> object:
    """For a stock dataset, one that reads it through fastnwb. Anything else as it is."""
    # The seams see to it that closing the file empties the cache of its chunks.
    return adopted_copy(data) if is_stock(data) and install() else data


def _dataset_builders(root: GroupBuilder) -> Iterator[DatasetBuilder]:
    """Links and references can lead to builders that are nowhere below the root."""
    pending: list[object] = [root]
    seen: set[int] = set()
    while pending:
        builder = pending.pop()
        if not isinstance(builder, (Builder, ReferenceBuilder)) or id(builder) in seen:
            continue
        seen.add(id(builder))
        if isinstance(builder, (LinkBuilder, ReferenceBuilder)):
            pending.append(builder.builder)
            continue
        pending += builder.attributes.values()
        if isinstance(builder, GroupBuilder):
            pending += (*builder.groups.values(), *builder.datasets.values())
            pending += builder.links.values()
        else:
            pending.append(builder.data)
            yield builder
