"""Name the filter that a read has failed for lack of, which HDF5 often does not."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import h5py
from h5py import h5z
from h5py.h5d import DatasetID

from fastnwb._arrays.faults import MissingFilterError

# The filters of hdf5plugin 7.1, by their ids.
HDF5PLUGIN_FILTERS = {
    307: "BZip2",
    32001: "Blosc",
    32004: "LZ4",
    32008: "Bitshuffle",
    32013: "Zfp",
    32015: "Zstd",
    32017: "SZ",
    32018: "FciDecomp",
    32024: "SZ3",
    32026: "Blosc2",
    32028: "Sperr",
    32033: "Htj2k",
}
# HDF5 says that it lacks a filter, or else what went wrong as it searched for a plugin.
SEARCH_FAILED = re.compile(r"is not registered|plugin|can't open directory|can't stat", re.I)


def check_filters(dataset: DatasetID, error: OSError) -> None:
    """Raise if ``error``, from a read, comes of a missing filter.

    The filters alone do not tell, since a chunk may have been stored without an optional one.
    """
    if SEARCH_FAILED.search(str(error)) and (missing := _describe_missing(dataset)):
        raise MissingFilterError(missing) from error


@contextmanager
def naming_missing_filters(file: h5py.File, file_name: str) -> Iterator[None]:
    """For opening, when hdmf reads the first element of each dataset of text or references."""

    def lack_of(name: str, member: object) -> str | None:
        if not (isinstance(member, h5py.Dataset) and member.dtype.hasobject):
            return None
        missing = _describe_missing(member.id)
        return f"cannot read /{name} from {file_name}: {missing}" if missing else None

    try:
        yield
    except OSError as error:
        if SEARCH_FAILED.search(str(error)) and (message := file.visititems(lack_of)):
            raise OSError(message) from None
        raise


def _describe_missing(dataset: DatasetID) -> str:
    """Empty if all its filters are available."""
    creation = dataset.get_create_plist()
    pipeline = map(creation.get_filter, range(creation.get_nfilters()))
    missing = [_describe(code, name) for code, _, _, name in pipeline if not h5z.filter_avail(code)]
    return "; and ".join(missing)


def _describe(code: int, stored_name: bytes) -> str:
    name = f" ({stored_name.decode(errors='replace')!r})" if stored_name else ""
    if code in HDF5PLUGIN_FILTERS:
        remedy = (
            f"The package hdf5plugin has it, as {HDF5PLUGIN_FILTERS[code]}: "
            "install that, and `import hdf5plugin` before reading"
        )
    else:
        remedy = "HDF5 looks for filters in the folders that HDF5_PLUGIN_PATH names"
    return f"it needs the HDF5 filter {code}{name}, which is not available. {remedy}"
