"""Choose the filters of a new dataset, which are those of its source wherever that is safe."""

import h5py
from h5py import h5d, h5p, h5s, h5z

from fastnwb._patching.technique import file_in_memory
from fastnwb._storage.hdf5.filters import DEFLATE, USUAL_GZIP_LEVEL, Filter, pipeline_of

# Filters that change values each time they run: scale-offset, zfp, SZ, JPEG, SZ3, Sperr, JPEG 2000.
LOSSY_FILTERS = frozenset([h5z.FILTER_SCALEOFFSET, 32013, 32017, 32019, 32024, 32028, 32033])
# These work on chunks of any size. Others, such as szip, fail on a few values.
PLAIN_FILTERS = frozenset([h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32])
# Bitshuffle puts this many parameters of its own before those that it is given.
BITSHUFFLE, BITSHUFFLE_OWN_PARAMETERS = 32008, 3

GZIP: list[Filter] = [(DEFLATE, h5z.FLAG_OPTIONAL, (USUAL_GZIP_LEVEL,), b"deflate")]


def takes_any_chunks(source: h5py.Dataset) -> bool:
    """Whether the filters of a chunked dataset are sure to work on smaller chunks too."""
    return PLAIN_FILTERS.issuperset(code for code, *_ in pipeline_of(source.id.get_create_plist()))


def filters_for(source: h5py.Dataset, is_packed_anew: bool) -> tuple[list[Filter], bool]:
    """The filters to ask for, and whether the source's stored chunks are valid under them.

    gzip takes the place of filters that would change the values, or that cannot be set up again.
    """
    stored = pipeline_of(source.id.get_create_plist()) if source.chunks else []
    codes = [code for code, *_ in stored]
    if is_packed_anew and not LOSSY_FILTERS.isdisjoint(codes):
        return GZIP, False
    asked = list(map(_as_asked_for, stored))
    # Newer releases of HDF5 refuse a checksum on texts, which older ones wrote.
    may_fail = not PLAIN_FILTERS.issuperset(codes) or (codes and source.dtype.hasobject)
    if may_fail and not _comes_out_as(stored, asked, source):
        return GZIP, False
    return asked, True


def _as_asked_for(stored: Filter) -> Filter:
    code, flags, parameters, name = stored
    if code == BITSHUFFLE:
        parameters = parameters[BITSHUFFLE_OWN_PARAMETERS:]
    return code, flags, parameters, name


def set_filters(creation: h5p.PropDCID, pipeline: list[Filter]) -> None:
    for code, flags, parameters, _ in pipeline:
        creation.set_filter(code, flags, parameters)


def _comes_out_as(stored: list[Filter], asked: list[Filter], source: h5py.Dataset) -> bool:
    """Whether asking gives the stored parameters. A filter may rewrite its own at creation."""
    creation = h5p.create(h5p.DATASET_CREATE)
    creation.set_chunk(source.chunks)
    with file_in_memory() as file:
        try:
            set_filters(creation, asked)
            space, stored_type = h5s.create_simple(source.chunks), source.id.get_type().copy()
            made = pipeline_of(
                h5d.create(file.id, b"x", stored_type, space, creation).get_create_plist()
            )
        except (OSError, RuntimeError, ValueError):
            return False
    return [parameters for _, _, parameters, _ in made] == [found[2] for found in stored]
