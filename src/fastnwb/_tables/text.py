"""Text columns."""

import numpy as np
from hdmf.utils import StrDataset

from fastnwb._arrays.protocols import Values, reader_of
from fastnwb._tables.columns import Stock

# Enough to tell labels from free text.
SAMPLE_STRINGS = 256


def refresh(stock: Stock, wrapper: StrDataset) -> None:
    """The wrapper inherits h5py's method, which would go past that of the dataset inside it."""
    return stock(wrapper) if reader_of(wrapper.dset) is None else wrapper.dset.refresh()


def read_direct(stock: Stock, wrapper: StrDataset, *args: object, **kwargs: object) -> None:
    """The same, for the method through which ``np.asarray`` reads."""
    if reader_of(wrapper.dset) is None:
        stock(wrapper, *args, **kwargs)
    else:
        wrapper.dset.read_direct(*args, **kwargs)


def getitem(stock: Stock, wrapper: StrDataset, args: object) -> Values:
    reader = reader_of(wrapper.dset)
    if reader is None:
        return stock(wrapper, args)
    stored, codec = reader.read(args), (wrapper.encoding, wrapper.errors)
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
