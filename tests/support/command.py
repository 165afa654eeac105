"""Run the command, and plant the differences that it must find."""

from unittest import mock

from fastnwb._command.check import containers as containers_by_path
from fastnwb._command.main import main
from fastnwb._storage.hdf5.dataset import DatasetReader

__all__ = ["containers_by_path", "main", "reading_wrongly"]


def reading_wrongly(name, fault):
    """In the block, fastnwb gives ``fault(values)`` for each dataset whose path ends so."""
    read = DatasetReader.read

    def faulty(reader, key):
        values = read(reader, key)
        return fault(values) if reader.storage().name.endswith(name) else values

    return mock.patch.object(DatasetReader, "read", faulty)
