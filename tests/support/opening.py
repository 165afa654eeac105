"""The parts of a fast opening, each by itself."""

from unittest import mock

from fastnwb._common.gc_pause import collection_paused
from fastnwb._opening.builder_probe import BUILDERS
from fastnwb._opening.docval_cache import cached_docval_checks
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.metadata.decoding import MetadataReader
from fastnwb._storage.hdf5.metadata.handles import address_of
from fastnwb._storage.hdf5.metadata.indexes import has_headers_in_place

__all__ = ["cached_docval_checks", "collection_paused"]


def fast_builders(are_wanted):
    """Without them, hdmf's own reader makes the builders, as after a failed self-check."""
    return mock.patch.object(BUILDERS, "verdict", None if are_wanted else False)


def without_cached_docval_checks():
    return mock.patch("fastnwb._opening.docval_cache._parse", side_effect=AssertionError)


def headers_left_to_hdf5():
    """No header of an object can be parsed."""
    return mock.patch.object(MetadataReader, "header", return_value=None)


def may_parse_headers(path):
    stored = path.read_bytes()
    return has_headers_in_place(lambda offset, size: stored[offset : offset + size])


def parsed_attributes(group, address=None):
    """The attributes from the group's header, or None if there is none at the address."""
    file = group.file
    metadata = MetadataReader(file.id, FileInfo(file), b"/general", lambda: None)
    header = metadata.header(address or address_of(group.id))
    return None if header is None else metadata.attributes(header, lambda: group.id)
