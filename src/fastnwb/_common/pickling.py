"""Make datasets pickle, from packages that lie beneath the one that knows how."""

from functools import cache
from pkgutil import resolve_name


@cache
def let_datasets_pickle() -> None:
    """To be called before a user gets a dataset. ``import fastnwb`` alone does not load h5py."""
    resolve_name("fastnwb._workers.pickling:register")()
