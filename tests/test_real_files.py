"""Public files from other writers. They are not ours to ship, so these tests skip without them."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from hdmf.common import DynamicTable
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import contents, saved, surveys, tables
from tests.support.checks import assert_same
from tests.support.command import containers_by_path, main
from tests.support.opened import containers as described
from tests.support.opened import outcome

pytestmark = pytest.mark.slow

FOLDER = Path(os.environ.get("FASTNWB_REAL_FILES", Path(__file__).parents[2] / "shared/real-files"))
ABSENT = pytest.mark.skip(reason="no real files; name a folder of them in FASTNWB_REAL_FILES")
FILES = sorted(FOLDER.glob("*.nwb")) or [pytest.param(Path("none"), marks=ABSENT)]
# Files that stock refuses are in a folder beside the others.
NONE_REFUSED = pytest.mark.skip(reason="no folder refused-files beside that of FASTNWB_REAL_FILES")
REFUSED = sorted(FOLDER.parent.glob("refused-files/*.nwb"))
REFUSED = REFUSED or [pytest.param(Path("none"), marks=NONE_REFUSED)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_the_results_are_stocks(file, capsys):
    assert outcome(lambda: fastnwb.FastNWBHDF5IO(file)) == outcome(lambda: NWBHDF5IO(file))
    with NWBHDF5IO(file) as stock_io, fastnwb.FastNWBHDF5IO(file) as fast_io:
        try:
            stock = containers_by_path(stock_io.read(), stock_io.manager)
        except Exception:
            assert main([str(file)]) == 2
            return
        fast = containers_by_path(fast_io.read(), fast_io.manager)
        surveys.check_session(file, stock_io.read())
        for name, table in stock.items():
            if isinstance(table, DynamicTable):
                surveys.check_table(file, table, stock_io)
            if isinstance(table, DynamicTable) and len(table):
                for key in (0, len(table) - 1, np.arange(len(table))[:40:3].tolist()):
                    assert_same(fast[name][key], table[key], f"{name}[{key}]")
        for name in list(stock)[:: len(stock) // 3 + 1]:
            with fastnwb.FastNWBHDF5IO(file) as part_io:
                part = containers_by_path(part_io.read(only=[name]), part_io.manager)[name]
                assert described(part).keys() == described(stock[name]).keys()
    with fastnwb.count_reads() as reads:
        assert main([str(file)]) == 0
    out = capsys.readouterr().out
    assert "stock cannot" not in out
    assert reads or "no table or series" in out


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_units_are_found_by_area(file):
    with h5py.File(file) as raw:
        if not len(raw.get("units/electrodes", ())):
            pytest.skip("no units with electrodes")
        numbers = raw["units/electrodes"]
        areas = raw[numbers.attrs["table"]]["location"].asstr()[:][numbers[:]]
        ends = raw.get("units/electrodes_index", np.arange(len(areas)) + 1)[:]
        units = list(zip(raw["units/id"][:], np.split(areas, ends[:-1]), strict=True))
    area = areas[0]  # noqa: F841 (the queries use it)
    for where, is_wanted in {
        "electrodes.location.str[0] in [@area]": lambda own: areas[0] in own[:1],
        "@area in electrodes.location": lambda own: areas[0] in own,
        "electrodes.location == @area": lambda own: areas[0] in own,
    }.items():
        if "==" not in where or all(len(set(own)) < 2 for _, own in units):
            got = fastnwb.read_table(file, "units", columns="id", where=where)["id"].tolist()
            assert got == [id_ for id_, own in units if is_wanted(own)] != []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_the_contents_are_stocks_objects(file):
    got = contents.listed(file)
    try:
        with NWBHDF5IO(file) as io:
            io.read()
    except Exception:
        assert got
        return
    with NWBHDF5IO(file) as io:
        assert got == contents.of_stock(io)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
@pytest.mark.skipif(tables.SLOW_PYNWB, reason="this pynwb takes minutes to open them so often")
def test_parts_are_saved_with_stocks_values(file, path):
    try:
        with NWBHDF5IO(file) as io:
            io.read()
    except Exception as error:
        with pytest.raises(type(error)):
            fastnwb.save_part(file, path)
        return
    fastnwb.save_part(file, path)
    saved.check_saved(file, path)
    for seed in range(2):
        saved.check_random_part(file, path, np.random.default_rng(seed))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", REFUSED, ids=lambda file: file.stem)
def test_a_file_that_stock_refuses_gives_all_its_series(file, tmp_path):
    with h5py.File(file) as raw:
        names = []
        raw.visit(names.append)
        clocks = (name.rpartition("/") for name in names)
        paths = {path for path, _, name in clocks if name in ("starting_time", "timestamps")}
        assert paths
        fastnwb.save_part(file, tmp_path / "part.nwb", errors="skip")
        rescued = fastnwb.FastNWBHDF5IO.read_nwb(file, errors="skip")
        for nwb in (rescued, NWBHDF5IO(tmp_path / "part.nwb").read()):
            with nwb.read_io as io:
                found = saved.by_path(io, nwb)
                for path in paths:
                    np.testing.assert_array_equal(found[path].data[:], raw[path]["data"][:])
        assert len(fastnwb.read_sessions(file)) == 1
