"""Text columns."""

from typing import Any

import numpy as np

from fastnwb._storage.dataset import FastDataset
from fastnwb._tables.columns import Stock

# Enough to tell labels from free text.
SAMPLE_STRINGS = 256


def getitem(stock: Stock, wrapper: Any, args: Any) -> Any:
    if type(wrapper.dset) is not FastDataset:
        return stock(wrapper, args)
    stored, codec = wrapper.dset[args], (wrapper.encoding, wrapper.errors)
    if not isinstance(stored, np.ndarray):
        return stored.decode(*codec)
    items = stored.ravel().tolist()
    if 4 * len(set(items[:SAMPLE_STRINGS])) <= min(len(items), SAMPLE_STRINGS):
        # The column repeats a few labels, so each is decoded once.
        labels = {item: item.decode(*codec) for item in set(items)}
        decoded = list(map(labels.__getitem__, items))
    else:
        encoding, errors = codec
        decoded = [item.decode(encoding, errors) for item in items]
    return np.fromiter(decoded, object, len(items)).reshape(stored.shape)
