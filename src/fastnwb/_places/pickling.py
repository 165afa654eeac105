"""A dataset of a read-only file pickles as its place."""

import copyreg
from dataclasses import replace
from typing import Any
from uuid import uuid4

from hdmf.utils import StrDataset

from fastnwb._hdf5.dataset import FastDataset
from fastnwb._identity import FileIdentity
from fastnwb._places.reopening import reopen_dataset


def place_of(dataset: FastDataset) -> tuple[FileIdentity, str]:
    reader = dataset._fastnwb_reader
    reader.check_open()
    stored, identity = reader.storage(), reader.file.identity()
    if stored.is_elsewhere:
        # The values are in other files, whose changes this one's version does not show.
        identity = replace(identity, nonce=uuid4().hex)
    return identity, stored.name


def _reduce(dataset: FastDataset) -> tuple[Any, ...]:
    try:
        return reopen_dataset, place_of(dataset)
    except ValueError as error:
        raise TypeError(f"this dataset cannot be pickled: {error}") from None


def _reduce_text(text: StrDataset) -> tuple[Any, ...]:
    return StrDataset, (text.dset, text.encoding, text.errors)


def register() -> None:
    copyreg.pickle(FastDataset, _reduce)
    copyreg.pickle(StrDataset, _reduce_text)
