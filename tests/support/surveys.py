"""Sessions to survey, and what a survey must give, from stock pynwb."""

import pickle
import threading
import warnings
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from unittest import mock

import numpy as np
import pandas as pd
from hdmf.common import DynamicTable
from hdmf.container import AbstractContainer
from pynwb import NWBFile
from pynwb.file import Subject

import fastnwb
from fastnwb._surveys.fields import DATE_FIELDS, FIELDS, LIST_FIELDS, FieldReader, NeedsPynwb
from fastnwb._surveys.pynwb_file import PynwbFile, PynwbTable
from tests.support import tables, tuning
from tests.support.checks import assert_same
from tests.support.tables import OLD_HDMF

AREAS = ["VISp", "CA1", "DG"]


def write_session(path, number):
    """The second has one more column and no subject, and the third has no units."""
    start = datetime(2024, 1, 1 + number, tzinfo=timezone(timedelta(hours=number)))
    nwb = NWBFile("d", f"n{number}", start, session_id=f"s{number}")
    if number != 1:
        nwb.subject = Subject(subject_id=f"m{number}", genotype="wt")
    device = nwb.create_device(name="probe")
    shank = nwb.create_electrode_group(name="shank", description="", location="x", device=device)
    for i in range(6):
        nwb.add_electrode(group=shank, location=AREAS[i // 2])
    if number != 2:
        extra = {"peak.time": 0.5} if number == 1 else {}
        for name in ("quality", "snr", *extra):
            nwb.add_unit_column(name, "")
        for i in range(3):
            cells = {"quality": ["good", "mua"][i % 2], "snr": i + number / 10, **extra}
            times = [i + 0.5] * (i + 1)
            nwb.add_unit(id=10 + i, spike_times=times, electrodes=[2 * i, 2 * i + 1], **cells)
    path.parent.mkdir(exist_ok=True)
    return str(tables.save(nwb, path))


def with_paths(value, io):
    """As plain lists, in which a container is its path."""
    if isinstance(value, AbstractContainer):
        return io.manager.get_builder(value).path.removeprefix("root")
    if isinstance(value, pd.DataFrame):
        cells = [] if OLD_HDMF and value.empty else [value[name].to_numpy() for name in value]
        return with_paths([list(value), value.index.tolist(), cells], io)
    if isinstance(value, (np.ndarray, np.void)) and value.dtype.hasobject:
        return [str(value.dtype), with_paths(value.tolist(), io)]
    if isinstance(value, (list, tuple)):
        return [with_paths(item, io) for item in value]
    return value


def stock_columns(table):
    """Each column of the table and of its categories, as a Series of stock's frame."""
    columns = {}
    for prefix, part in [("", table), *getattr(table, "category_tables", {}).items()]:
        frame = DynamicTable.to_dataframe(part)
        # Stock overwrites a column called "name" with the name of the table.
        names = (name for name in part.colnames if name != "name")
        columns |= {f"{prefix}.{name}" if prefix else name: frame[name] for name in names}
    return columns


def is_scalar(cell):
    return isinstance(cell, (str, bytes, bool, int, float, np.number, np.bool_))


def check_table(file, table, io, path=None):
    """Both all of its columns, and those that are read by default."""
    path, want = path or with_paths(table, io), stock_columns(table) if len(table) else None
    names = [name for name in table.colnames if name != "name"] if want is None else list(want)
    names = list(dict.fromkeys(names))
    got = fastnwb.read_table(file, path, columns=names)
    assert pickle.loads(pickle.dumps(got)).shape == got.shape
    assert set(got.index.get_level_values("file")) <= {str(file)}
    assert (list(got), len(got)) == (names, len(table))
    if want is None:
        return
    assert got.index.get_level_values("id").tolist() == list(table.id[:])
    for name in names:
        if not isinstance(want[name].iloc[0], AbstractContainer):
            assert got[name].dtype == want[name].dtype, (path, name)
        cells = with_paths(got[name].to_numpy(), None)
        assert_same(cells, with_paths(want[name].to_numpy(), io), f"{path}/{name}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no column of")
        default = [name for name in fastnwb.read_table(file, path) if name in want]
    assert default == [name for name in names if is_scalar(want[name].iloc[0])], path


def check_session(file, nwb):
    def plain(value):
        if isinstance(value, (list, tuple)) or getattr(value, "shape", ()):
            return tuple(map(plain, value[:]))
        return value.decode() if isinstance(value, bytes) else value

    (got,) = fastnwb.read_sessions(file).to_dict("records")
    for name in FIELDS:
        owner, _, field = name.rpartition(".")
        if hasattr(holder := nwb.subject if owner else nwb, field) or holder is None:
            assert got[name] == plain(getattr(holder, field, None)), name


def session_fields():
    """Each field's name, dataset and attribute, whether it holds dates, and whether a list."""
    return [
        (name, *place, name in DATE_FIELDS, name in LIST_FIELDS) for name, place in FIELDS.items()
    ]


def without_pynwb():
    return mock.patch.object(PynwbFile, "__init__", side_effect=AssertionError("pynwb was used"))


def fields_left_to_pynwb():
    return mock.patch.object(FieldReader, "field", side_effect=NeedsPynwb)


def cells_converted():
    """A spy on the call that turns the containers in a value into their paths."""
    convert = PynwbTable._with_paths
    return mock.patch.object(PynwbTable, "_with_paths", autospec=True, side_effect=convert)


def failing_after_opening(error):
    return mock.patch("fastnwb._surveys.surveyed_files.check_nwb", side_effect=error)


@contextmanager
def interrupted(urls_at_once):
    """Ctrl-C arrives as a survey begins to wait. The block ends when its threads have."""
    with (
        tuning.costs(URLS_IN_FLIGHT=urls_at_once),
        mock.patch("fastnwb._surveys.runner.as_completed", side_effect=KeyboardInterrupt),
    ):
        yield
    for thread in threading.enumerate():
        if thread.name.startswith("fastnwb-survey"):
            thread.join()
