"""HDF5's filters: running and undoing the usual ones, and naming those that are missing.

`decode` undoes gzip, shuffle and Fletcher-32, and with numcodecs also zstd and Blosc. It does not
use h5py, and so is safe on any thread.

`check_filters` tells which filter a failed read has lacked, which HDF5 often does not.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from math import ceil
from typing import TypeAlias

import deflate
import h5py
import numpy as np
from h5py import h5d, h5p, h5z

from fastnwb._engine.arrays.read_errors import MissingFilterError
from fastnwb._engine.selection.axes import Array
from fastnwb._storage.hdf5.metadata.handles import links_below

# HDF5's codes for the filters that `decode` undoes.
DEFLATE, SHUFFLE, FLETCHER32, BLOSC, ZSTD = 1, 2, 3, 32001, 32015
# Only HDF5 undoes this one. It packs each item into a few bits, after a header with their number.
SCALEOFFSET, PACKED_HEADER_BYTES = 6, 21
# Blosc's code for the one compressor that numcodecs lacks.
SNAPPY = 3
USUAL_GZIP_LEVEL = 4  # h5py's default
# What HDF5 tells of a filter: its code, flags, parameters and name.
Filter: TypeAlias = tuple[int, int, tuple[int, ...], bytes]
Bytes: TypeAlias = bytes | bytearray | memoryview

CHECKSUM_BYTES = 4
# Words are summed as a matrix of this width, whose row sums then fit in 32 bits.
CHECKSUM_ROW_WORDS = 4096


class DecodingError(Exception):
    """Some stored bytes do not decode to a chunk. The message says why."""


def pipeline_of(creation: h5p.PropDCID) -> list[Filter]:
    """Return the filters of a dataset, in the order in which they were run."""
    return [creation.get_filter(i) for i in range(creation.get_nfilters())]


def can_decode(pipeline: list[Filter], itemsize: int) -> bool:
    """Whether `decode` knows these filters, and is worth using for them.

    Without compression, there is nothing that it could do faster than HDF5.
    """
    others = [each for each in pipeline if each[0] not in (SHUFFLE, FLETCHER32)]
    if len(others) != 1:
        return not pipeline
    code, _, parameters, _ = others[0]
    # HDF5 is left some reads of any dataset, so a plugin that it lacks is an error for all.
    if code not in DECOMPRESSORS or not h5z.filter_avail(code):
        return False
    if code == BLOSC and parameters[6:7] == (SNAPPY,):
        return False
    return all(values == (itemsize,) for code, _, values, _ in pipeline if code == SHUFFLE)


def can_check_length(pipeline: list[Filter], itemsize: int) -> bool:
    """Whether `decode` or `check_packed` can tell if a chunk has the right length."""
    codes = [code for code, *_ in pipeline]
    is_packed = codes[0] == SCALEOFFSET and DEFLATE in codes
    return can_decode(pipeline[1:] if is_packed else pipeline, itemsize)


def can_encode(pipeline: list[Filter], itemsize: int) -> bool:
    """Whether these are the filters of gzip, in the usual order."""
    codes = [code for code, *_ in pipeline]
    is_usual = codes == [code for code in (SHUFFLE, DEFLATE, FLETCHER32) if code in codes]
    return is_usual and can_decode(pipeline, itemsize)


def decode(
    stored: Bytes, filters: tuple[int, ...], skipped: int, nbytes: int, itemsize: int
) -> Bytes:
    """Undo the filters of a stored chunk, which must give ``nbytes`` bytes.

    ``filters`` are their codes. Bit ``i`` of ``skipped`` says that filter ``i`` was not run.
    """
    values = _undo(stored, filters, skipped, nbytes, itemsize)
    if len(values) != nbytes:
        raise DecodingError(f"it holds {len(values)} bytes in place of {nbytes}")
    return values


def check_packed(
    stored: Bytes, filters: tuple[int, ...], skipped: int, nbytes: int, itemsize: int
) -> None:
    """Check the length of a chunk whose first filter is scale-offset, as `decode` would."""
    packed = _undo(stored, filters[1:], skipped >> 1, PACKED_HEADER_BYTES + nbytes + 1, itemsize)
    bits = int.from_bytes(packed[:4], "little")
    wanted = PACKED_HEADER_BYTES + nbytes // itemsize * bits // 8
    # HDF5 may add a byte. It writes no header if it is told to keep all bits.
    if len(packed) not in (wanted, wanted + 1, nbytes):
        raise DecodingError(f"it holds {len(packed)} bytes in place of {wanted + 1}")


def _undo(
    stored: Bytes, filters: tuple[int, ...], skipped: int, nbytes: int, itemsize: int
) -> Bytes:
    if skipped:
        filters = tuple(code for i, code in enumerate(filters) if not skipped & (1 << i))
    while filters:
        code, filters = filters[-1], filters[:-1]
        if code == FLETCHER32:
            stored = _strip_checksum(memoryview(stored))
        elif code in DECOMPRESSORS:
            stored = DECOMPRESSORS[code](
                stored, nbytes + CHECKSUM_BYTES * filters.count(FLETCHER32)
            )
        elif code == SHUFFLE and itemsize > 1:
            # The bytes after the last whole item are not shuffled.
            whole = len(stored) - len(stored) % itemsize
            items = _unshuffle(memoryview(stored)[:whole], itemsize).reshape(-1).view(np.uint8).data
            stored = items if whole == len(stored) else bytes(items) + bytes(stored[whole:])
    return stored


def _inflate(stored: Bytes, max_bytes: int) -> Bytes:
    try:
        return deflate.zlib_decompress(stored, max_bytes)
    except deflate.DeflateError:
        raise DecodingError(f"it does not inflate to {max_bytes} bytes") from None


def _decompress_zstd(stored: Bytes, nbytes: int) -> Bytes:
    # The first byte after the magic number tells where the frame's header has its size.
    flags = int.from_bytes(stored[4:5], "little")
    is_one_segment = flags >> 5 & 1
    start, width = (
        6 - is_one_segment + (0, 1, 2, 4)[flags & 3],
        (is_one_segment, 2, 4, 8)[flags >> 6],
    )
    declared = int.from_bytes(stored[start : start + width], "little") + (256 if width == 2 else 0)
    return _with_numcodecs("zstd", stored, declared, nbytes)


def _decompress_blosc(stored: Bytes, nbytes: int) -> Bytes:
    # Blosc trusts its header, and would read beyond the end of a chunk that is cut short.
    if not 16 <= int.from_bytes(stored[12:16], "little") <= len(stored):
        raise DecodingError("it is shorter than its header says")
    return _with_numcodecs("blosc", stored, int.from_bytes(stored[4:8], "little"), nbytes)


def _with_numcodecs(name: str, stored: Bytes, declared_bytes: int, nbytes: int) -> Bytes:
    if declared_bytes != nbytes:
        raise DecodingError(f"it holds {declared_bytes} bytes in place of {nbytes}")
    values = np.empty(nbytes, np.uint8)
    try:
        import_module(f"numcodecs.{name}").decompress(stored, values)
    except (RuntimeError, ValueError):
        raise DecodingError(f"it does not decompress to {nbytes} bytes") from None
    return values.data


# Each takes stored bytes, and the length that they are to have.
DECOMPRESSORS: dict[int, Callable[[Bytes, int], Bytes]] = {DEFLATE: _inflate}
if find_spec("numcodecs"):
    DECOMPRESSORS |= {ZSTD: _decompress_zstd, BLOSC: _decompress_blosc}


def encode(chunk: Array, pipeline: list[Filter]) -> Bytes:
    """Run the filters on a whole chunk in C order. They must be some that `can_encode` takes."""
    stored: Bytes = chunk.reshape(-1).view(np.uint8).data
    for code, _, parameters, _ in pipeline:
        if code == SHUFFLE:
            stored = np.frombuffer(stored, np.uint8).reshape(-1, chunk.itemsize).T.ravel().data
        elif code == DEFLATE:
            stored = deflate.zlib_compress(stored, parameters[0])
        else:
            stored = bytes(stored) + fletcher32(memoryview(stored)).to_bytes(4, "little")
    return stored


def _unshuffle(shuffled: Bytes, itemsize: int) -> Array:
    """Undo the shuffle filter, which stores the first bytes of all items, then the second, etc.

    Three items of two bytes are stored as ``a0 b0 c0 a1 b1 c1``, and become ``a0 a1 b0 b1 c0 c1``.
    Only the bytes of the result count, not its dtype or shape.
    """
    planes = np.frombuffer(shuffled, np.uint8).reshape(itemsize, -1)
    if itemsize % 2 or not np.little_endian:
        return planes.T.ravel()
    # Arithmetic runs in vector registers, and a transposing copy of single bytes does not. So join
    # pairs of bytes into words, and pairs of those into double words, before any transposing.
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


def _strip_checksum(stored: memoryview) -> memoryview:
    """Check the checksum in the last four bytes, and return the bytes before it."""
    actual = fletcher32(stored[:-4])
    # Releases of HDF5 before 1.6.3 swapped the bytes of each half.
    swapped = (actual & 0x00FF00FF) << 8 | (actual >> 8) & 0x00FF00FF
    if int.from_bytes(stored[-4:], "little") not in (actual, swapped):
        raise DecodingError("its Fletcher-32 checksum does not match")
    return stored[:-4]


def fletcher32(data: memoryview) -> int:
    """Return HDF5's Fletcher-32 checksum of the bytes.

    Its low half is the sum of the big-endian 16-bit words, and its high half the sum of the running
    totals, both modulo 65535. The second sum counts the last word once, the one before it twice,
    and so on. With the words in a matrix, that follows from the sums of its rows and columns.
    """
    count = (len(data) + 1) // 2
    width = max(1, min(count, CHECKSUM_ROW_WORDS))
    rows = ceil(count / width)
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
    # The words were read as little-endian. Modulo 65535, swapping their bytes is a multiplication
    # by 256. HDF5 gives the remainders from 1 to 65535, not from 0.
    low, high = ((total * 256 - 1) % 65535 + 1 for total in (plain, weighted))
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


def check_filters(dataset: h5d.DatasetID, error: OSError) -> None:
    """Raise a `MissingFilterError` if that is why a read has failed with ``error``.

    That one is missing proves nothing, since a chunk may have been stored without an optional one.
    """
    if SEARCH_FAILED.search(str(error)) and (missing := _describe_missing(dataset)):
        raise MissingFilterError(missing) from error


@contextmanager
def naming_missing_filters(file: h5py.File, file_name: str) -> Iterator[None]:
    """Name the dataset and the filter if opening a file fails for lack of a filter.

    That can happen because hdmf reads the first element of each dataset of text or references.
    """
    try:
        yield
    except OSError as error:
        for path, address, _ in links_below(file.id) if SEARCH_FAILED.search(str(error)) else ():
            member = None if address is None else h5py.h5o.open(file.id, path)
            is_read = isinstance(member, h5d.DatasetID) and member.dtype.hasobject
            if is_read and (missing := _describe_missing(member)):
                raise OSError(f"cannot read /{path.decode()} from {file_name}: {missing}") from None
        raise


def _describe_missing(dataset: h5d.DatasetID) -> str:
    """Say which filters of a dataset are missing, and how to get them. Empty if none is."""
    pipeline = pipeline_of(dataset.get_create_plist())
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
