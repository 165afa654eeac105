"""The function that loads a dataset which release 0.2.0 has pickled."""

from fastnwb._reopening.pickling import reopen_dataset

__all__ = ["reopen_dataset"]
