"""What a survey must give, from stock pynwb."""

import pickle

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable
from hdmf.container import AbstractContainer
from hdmf.utils import StrDataset

import fastnwb
from fastnwb._surveys.sessions import PLACES
from tests.support.checks import assert_same


def with_paths(value, io):
    """As plain lists, in which a container is its path."""
    if isinstance(value, AbstractContainer):
        return io.manager.get_builder(value).path.removeprefix("root")
    if isinstance(value, pd.DataFrame):
        cells = [value[name].to_numpy() for name in value]
        return with_paths([list(value), value.index.tolist(), cells], io)
    if isinstance(value, (np.ndarray, np.void)) and value.dtype.hasobject:
        return [str(value.dtype), with_paths(value.tolist(), io)]
    if isinstance(value, (list, tuple)):
        return [with_paths(item, io) for item in value]
    return value


def check_table(file, table, io):
    """All of its own columns."""
    path, names = with_paths(table, io), [name for name in table.colnames if name != "name"]
    got = pickle.loads(pickle.dumps(fastnwb.read_table(file, path, columns=names)))
    want = DynamicTable.to_dataframe(table) if len(table) else None
    assert set(got.index.get_level_values("file")) <= {str(file)}
    assert (list(got), len(got)) == (names, len(table))
    for name in names if len(table) else ():
        assert got.index.get_level_values("id").tolist() == want.index.tolist()
        cells = got[name].to_numpy()
        if not isinstance(want[name].iloc[0], AbstractContainer):
            assert got[name].dtype == want[name].dtype, (path, name)
        assert_same(
            with_paths(cells, None), with_paths(want[name].to_numpy(), io), f"{path}/{name}"
        )


def check_session(file, nwb):
    def plain(value):
        is_list = isinstance(value, (list, tuple, np.ndarray, StrDataset)) or hasattr(
            value, "shape"
        )
        if is_list:
            return tuple(map(plain, value[:]))
        return value.decode() if isinstance(value, bytes) else value

    (got,) = fastnwb.read_sessions(file).to_dict("records")
    for name in PLACES:
        owner, _, field = name.rpartition(".")
        if hasattr(holder := nwb.subject if owner else nwb, field) or holder is None:
            assert got[name] == plain(getattr(holder, field, None)), name
