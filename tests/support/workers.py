"""Watch what goes to workers, and the module through which they open files."""

import pickle
from concurrent.futures import ThreadPoolExecutor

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
