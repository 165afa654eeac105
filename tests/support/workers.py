"""Watch what goes to workers, and the module through which they open files."""

import pickle
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from fastnwb._workers import pickling

__all__ = ["PicklingExecutor", "pickling"]


class PicklingExecutor(ThreadPoolExecutor):
    """Runs each task from its pickle. Keeps the pickles, and the reprs that a log would show."""

    def __init__(self):
        super().__init__(1)
        self.pickles, self.reprs = [], []

    def submit(self, task):
        self.pickles.append(pickle.dumps(task))
        self.reprs.append(repr(task))
        return super().submit(pickle.loads(self.pickles[-1]))


def descriptor_of(dataset):
    """The file descriptor through which fastnwb reads a local dataset."""
    return dataset._fastnwb_reader.file.local.descriptor


def without_unlocking():
    """As on a system that cannot take HDF5's lock off an open file."""
    return mock.patch.object(pickling, "CAN_UNLOCK", False)


def no_kept_files():
    """As in a worker that has opened nothing yet."""
    return mock.patch.object(pickling, "_kept_files", OrderedDict())


def close_kept_file():
    pickling._kept_files.popitem()[1].close()
