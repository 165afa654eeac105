"""The command tells where stock is the one that is wrong, and still finds true differences."""

import zlib

import h5py
import numpy as np
import pytest
from hdmf.common import AlignedDynamicTable, DynamicTable, DynamicTableRegion
from pynwb import TimeSeries

from tests.support import tables
from tests.support.command import main, reading_wrongly

pytestmark = pytest.mark.filterwarnings("ignore")

TABLE = "acquisition/table"


def write(path, name="c", kind="float", *lengths):
    """A table with that column and "other", a table with rows of it, and a series."""
    builder = tables.Builder(np.random.default_rng(0))
    columns = builder.columns(name, kind, *lengths, rows=3) + builder.columns(
        "other", "float", rows=3
    )
    table = DynamicTable(name="table", description="", id=[0, 1, 2], columns=columns)
    region = DynamicTableRegion(name="region", description="", data=[2, 0], table=table)
    builder.nwb.add_acquisition(table)
    builder.nwb.add_acquisition(DynamicTable(name="outer", description="", columns=[region]))
    builder.nwb.add_acquisition(TimeSeries(name="s", data=np.arange(8.0), unit="V", rate=1.0))
    return tables.save(builder.nwb, path)


def replaced(name, values, *column):
    return lambda path: tables.rewrite(write(path, "c", *column), f"{TABLE}/{name}", values)


def without_source(name):
    def make(path):
        with tables.replacing(write(path), name) as (file, values, dtype):
            layout = h5py.VirtualLayout(values.shape, dtype)
            layout[:] = h5py.VirtualSource("gone.h5", "x", values.shape)
            file.create_virtual_dataset(name, layout)

    return make


def inflating_to(name, nbytes, kind="float"):
    def make(path):
        tables.rewrite(write(path, "c", kind), name, compression="gzip")
        with h5py.File(path, "r+") as file:
            file[name].id.write_direct_chunk((0,), zlib.compress(bytes(nbytes)))

    return make


def cut_external_file(path):
    raw = path.with_name("raw.bin")
    tables.rewrite(write(path), "acquisition/s/data", external=[(str(raw), 0, 64)])
    raw.write_bytes(b"")


def broken_link(name):
    def make(path):
        with h5py.File(write(path), "r+") as file:
            file.pop(name, None)
            file[name] = h5py.ExternalLink("gone.h5", "x")

    return make


FAULTS = {
    "name": (lambda path: write(path, "name", "text"), "table's name in column 'name'"),
    "ragged name": (lambda path: write(path, "name", "float", [2, 0, 1]), "column 'name'"),
    "enum": (lambda path: write(path, "c", "enum", [2, 0, 1]), "loses the index"),
    "long enum": (lambda path: write(path, "c", "enum", [2, 0, 3]), "loses the index"),
    "decreasing": (replaced("c_index", [4, 2, 6], "float", [2, 2, 2]), "offsets decrease"),
    "past the end": (replaced("c_index", [2, 4, 7], "float", [2, 2, 2]), "past its 6 values"),
    "row -1": (replaced("c", [2, -1, 0], "region"), "numbers outside the 5"),
    "code -1": (replaced("c", [2, -1, 0], "enum"), "numbers outside the 3"),
    "virtual column": (without_source(f"{TABLE}/c"), "in place of 'x' of 'gone.h5'"),
    "virtual series": (without_source("acquisition/s/data"), "in place of 'x' of 'gone.h5'"),
    "long chunk": (inflating_to(f"{TABLE}/c", 32), "does not inflate to 24 bytes"),
    "text chunk": (inflating_to(f"{TABLE}/c", 64, "text"), "does not inflate to 48 bytes"),
    "short chunk": (inflating_to("acquisition/s/data", 56), "does not inflate to 64 bytes"),
    "external": (cut_external_file, "too short"),
    "linked data": (broken_link("acquisition/s/data"), "links to 'gone.h5'"),
    "linked field": (broken_link("general/lab"), "links to 'gone.h5'"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_of_stock_is_told_and_hides_no_difference(path, capsys, kind):
    make, evidence = FAULTS[kind]
    make(path)
    code, out = main([str(path)]), capsys.readouterr().out
    assert (code, "DIFFERENT" in out, "stock cannot" in out) == (0, False, False), out
    assert any("stock is wrong in" in line and evidence in line for line in out.splitlines())
    with reading_wrongly("other", lambda values: values + 1):
        assert main([str(path)]) == 1
    assert f"difference in /{TABLE}: " in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name"), [("ragged name", "name"), ("enum", "c"), ("name", "region")]
)
def test_what_stock_has_wrong_is_compared_with_the_raw_arrays(path, capsys, kind, name):
    FAULTS[kind][0](path)
    with reading_wrongly(name, lambda values: values * 0):
        assert main([str(path)]) == 1
    assert f"column '{name}': cells" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", [f"{TABLE}/c_index", "acquisition/s/data"])
@pytest.mark.parametrize("storage", ["gzip", "virtual"])
def test_a_refusal_of_sound_data_is_a_difference(path, capsys, name, storage):
    def refuse(values):
        raise OSError("its offsets decrease, and its chunk does not inflate")

    write(path, "c", "float", [2, 2, 2])
    if storage == "gzip":
        tables.rewrite(path, name, compression="gzip", shuffle=True, fletcher32=True)
    else:
        tables.make_virtual(path, name)
    with reading_wrongly(name, refuse):
        assert main([str(path)]) == 1
    assert "stock is wrong" not in capsys.readouterr().out


def test_a_doubly_ragged_enum_is_no_difference(path):
    assert main([str(write(path, "c", "enum", [2, 0, 1], [1, 3, 1]))]) == 0


def test_a_category_with_a_column_called_name(path, capsys):
    nwb = tables.new_file()
    inner = DynamicTable(name="inner", description="", columns=[tables.column("name", ["a", "b"])])
    own = [tables.column("x", [1, 2])]
    nwb.add_acquisition(
        AlignedDynamicTable(name="table", description="", columns=own, category_tables=[inner])
    )
    assert main([str(tables.save(nwb, path))]) == 0
    assert capsys.readouterr().out.count("stock is wrong in") == 2
