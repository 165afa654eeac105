"""Text columns."""

from typing import Any

import numpy as np

from fastnwb._storage.dataset import FastDataset
from fastnwb._tables.columns import Stock


def getitem(stock: Stock, wrapper: Any, args: Any) -> Any:
    """Most text columns repeat a few labels, so each distinct string is decoded once."""
    if type(wrapper.dset) is not FastDataset:
        return stock(wrapper, args)
    stored, codec = wrapper.dset[args], (wrapper.encoding, wrapper.errors)
    if not isinstance(stored, np.ndarray):
        return stored.decode(*codec)
    items = stored.ravel().tolist()
    decoded = {item: item.decode(*codec) for item in set(items)}
    return np.fromiter(map(decoded.__getitem__, items), object, len(items)).reshape(stored.shape)
