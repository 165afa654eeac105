"""Sound tables that stock reads wrongly: a column called "name", and a ragged enum."""

import numpy as np
import pytest
from hdmf.common import AlignedDynamicTable, DynamicTable, DynamicTableRegion
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import tables

pytestmark = pytest.mark.filterwarnings("ignore:An attribute .* already exists")


@pytest.mark.parametrize("name", ["name", "columns", "index", "parent", "shape"])
def test_a_column_that_is_called_like_an_attribute_keeps_its_values(path, name):
    values, nwb = ["cat", "dog"], tables.new_file()
    plain, inner = (
        DynamicTable(name=title, description="", columns=[tables.column(name, values)])
        for title in ("plain", "inner")
    )
    flat, many = (
        DynamicTableRegion(name=title, description="", data=[0, 1], table=plain)
        for title in ("flat", "many")
    )
    columns = [tables.column(name, values), flat, *tables.ragged(many, [2, 0])]
    nwb.add_acquisition(plain)
    nwb.add_acquisition(
        AlignedDynamicTable(name="a", description="", columns=columns, category_tables=[inner])
    )
    with fastnwb.FastNWBHDF5IO(tables.save(nwb, path)) as io:
        plain, aligned = (io.read().acquisition[title] for title in ("plain", "a"))
        frames = [plain[:], plain[[0, 1]], plain[[name]], aligned["inner"], aligned[:]["inner"]]
        frames += [plain.to_dataframe(), plain.to_dataframe(set(), np.True_)]
        frames += [aligned.flat[:], aligned.flat.to_dataframe(), aligned["many"][0]]
        whole = aligned.to_dataframe()
        frames += [whole["a"], whole["inner"], whole["a", "many"].iloc[0]]
        frames += [fastnwb.read_table(path, "acquisition/plain")]
        frames += [fastnwb.read_table(path, "acquisition/a", columns="many")["many"].iloc[0]]
        for frame in frames:
            assert frame[name].tolist() == values
        assert plain[1][name].tolist() == whole["a", "flat"].iloc[1][name].tolist() == ["dog"]
        assert "<td>dog</td>" in plain._repr_html_()
        assert list(plain[:].name) == (values if name == "name" else list("plain"))


@pytest.mark.parametrize("lengths", [[[2, 0, 3]], [[1, 1, 1]], [[2, 0, 1], [1, 3, 1]]], ids=str)
def test_a_ragged_enum_gives_its_rows(path, lengths):
    def listed(cells):
        return [cell if isinstance(cell, str) else listed(cell) for cell in cells]

    builder = tables.Builder(np.random.default_rng(0))
    columns = builder.columns("c", "enum", *lengths, rows=3)
    others = builder.columns("b", "enum", rows=3) + builder.columns("a", "text", [1, 2, 0], rows=3)
    want = [["low", "mid", "high"][code] for code in columns[0].data]
    for level in lengths[::-1]:
        want = [want[end - count : end] for end, count in zip(np.cumsum(level), level, strict=True)]
    builder.save(path, columns + others, range(3))
    copy = path.with_name("copy.nwb")
    with fastnwb.FastNWBHDF5IO(path) as io, NWBHDF5IO(copy, "w") as target:
        target.export(io)
    for file in (path, copy):
        with fastnwb.FastNWBHDF5IO(file) as io:
            table = io.read().acquisition["table"]
            assert table.colnames == ("c", "b", "a")
            for cells in (
                table["c"][:],
                list(table["c"]),
                table["c"][::-1][::-1],
                table.to_dataframe()["c"],
                fastnwb.read_ragged(table["c"])[:],
                fastnwb.read_table(file, "acquisition/table", columns="c")["c"],
            ):
                assert listed(cells) == want
