"""Reads by offset as on Windows, where they move the position of HDF5's own descriptor."""

from unittest import mock

from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.seeking_bytes import SeekingBytes, is_descriptor_of


def forbidden():
    return mock.patch.object(SeekingBytes, "_read_some", side_effect=AssertionError)


def interrupted():
    """Ctrl-C arrives just after a read has moved the position."""

    def read_some(*arguments, original=SeekingBytes._read_some):
        original(*arguments)
        raise KeyboardInterrupt

    return mock.patch.object(SeekingBytes, "_read_some", read_some)


def turns_taken():
    """A spy on how often the descriptor is borrowed from HDF5."""
    take = SeekingBytes._take_turn
    return mock.patch.object(SeekingBytes, "_take_turn", autospec=True, side_effect=take)


def examine(file):
    """Look at an h5py file as the first read of it does."""
    FileInfo(file)


def source_of(dataset):
    """The descriptor that the dataset reads, and its function ``read(offset, size)``."""
    source = dataset._fastnwb_reader.storage().source
    return source.descriptor, source.read_bytes


def is_trusted(descriptor, path):
    return is_descriptor_of(descriptor, path)


def no_descriptor_trusted():
    return mock.patch("fastnwb._storage.hdf5.file_info.is_descriptor_of", return_value=False)
