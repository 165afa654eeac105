"""Undo HDF5's gzip, shuffle and Fletcher-32 filters. Safe on any thread, as h5py is not used.

Name the filter that a read has failed for lack of, which HDF5 often does not.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import deflate
import h5py
import numpy as np
from h5py import h5z
from h5py.h5d import DatasetID

from fastnwb._arrays.read_errors import MissingFilterError
from fastnwb._selection.axes import Array

DEFLATE, SHUFFLE, FLETCHER32 = 1, 2, 3
# What HDF5 tells of a filter: its code, flags, parameters and name.
Filter: TypeAlias = tuple[int, int, tuple[int, ...], bytes]
Bytes: TypeAlias = bytes | bytearray | memoryview

# Words are summed as a matrix of this width, whose row sums then fit in 32 bits.
CHECKSUM_ROW_WORDS = 4096


class DecodingError(Exception):
    """Says why the bytes are no chunk."""


def can_decode(pipeline: list[Filter], itemsize: int) -> bool:
    """Whether these are filters that we know, in the order in which we undo them."""
    codes = [code for code, *_ in pipeline]
    # Without gzip there is nothing that we could do faster than HDF5.
    if codes and DEFLATE not in codes:
        return False
    if codes != [code for code in (SHUFFLE, DEFLATE, FLETCHER32) if code in codes]:
        return False
    return all(values == (itemsize,) for code, _, values, _ in pipeline if code == SHUFFLE)


def decode(
    stored: Bytes, filters: tuple[int, ...], skipped: int, nbytes: int, itemsize: int
) -> Bytes:
    """The ``nbytes`` of a chunk. Bit ``i`` of ``skipped`` says that filter ``i`` was not run."""
    if skipped:
        filters = tuple(f for i, f in enumerate(filters) if not skipped >> i & 1)
    if FLETCHER32 in filters:
        stored = _verified(memoryview(stored))
    if DEFLATE in filters:
        try:
            stored = deflate.zlib_decompress(stored, nbytes)
        except deflate.DeflateError:
            raise DecodingError(f"it does not inflate to {nbytes} bytes") from None
    if len(stored) != nbytes:
        raise DecodingError(f"it holds {len(stored)} bytes in place of {nbytes}")
    return _unshuffle(stored, itemsize).data if SHUFFLE in filters and itemsize > 1 else stored


def _unshuffle(shuffled: Bytes, itemsize: int) -> Array:
    planes = np.frombuffer(shuffled, np.uint8).reshape(itemsize, -1)
    if itemsize % 2 or not np.little_endian:
        return planes.T.ravel()
    # Arithmetic runs in vector registers; a transposing copy of single bytes does not.
    words = np.multiply(planes[1::2], 256, dtype=np.uint16)
    words |= planes[::2]
    if itemsize == 2:
        return words
    if itemsize % 4:
        return words.T.ravel()
    doubles = np.multiply(words[1::2], 65536, dtype=np.uint32)
    doubles |= words[::2]
    if itemsize == 4:
        return doubles
    items = np.empty(doubles.shape[::-1], np.uint32)
    for i, plane in enumerate(doubles):
        items[:, i] = plane
    return items


def _verified(stored: memoryview) -> memoryview:
    body, checksum = stored[:-4], int.from_bytes(stored[-4:], "little")
    actual = fletcher32(body)
    # Releases of HDF5 before 1.6.3 swapped the bytes of each half.
    swapped = (actual & 0x00FF00FF) << 8 | (actual >> 8) & 0x00FF00FF
    if checksum not in (actual, swapped):
        raise DecodingError("its Fletcher-32 checksum does not match")
    return body


def fletcher32(data: memoryview) -> int:
    """HDF5's checksum: the sum of big-endian words, and the sum of its running totals."""
    count = (len(data) + 1) // 2
    width = max(1, min(count, CHECKSUM_ROW_WORDS))
    rows = -(-count // width)
    # Zeros in front change neither sum; an odd last byte is the high half of a word.
    padded = np.zeros(2 * rows * width, np.uint8)
    padded[len(padded) - 2 * count :][: len(data)] = data
    words = padded.view("<u2").reshape(rows, width)
    row_sums = words.sum(axis=1, dtype=np.uint32).astype(np.int64)
    column_sums = words.sum(axis=0, dtype=np.int64 if rows > 65535 else np.uint32) % 65535
    plain = int(row_sums.sum())
    if not plain:
        return 0
    weighted = width * int(row_sums % 65535 @ np.arange(rows - 1, -1, -1))
    weighted += int(column_sums.astype(np.int64) @ np.arange(width, 0, -1))
    # Modulo 65535, swapping the bytes of every word is a multiplication by 256.
    low, high = (total * 256 % 65535 or 65535 for total in (plain, weighted))
    return high << 16 | low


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
