"""Types with a `get` of their own keep the last word."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hdmf.common import AlignedDynamicTable, DynamicTable
from pynwb.testing import create_icephys_testfile

from tests.support import tables
from tests.support.checks import assert_same
from tests.support.process import run_python


@pytest.fixture(scope="module")
def aligned(tmp_path_factory):
    nwb = tables.new_file()
    licks = tables.ragged(tables.column("licks", np.arange(6.0)), [1, 0, 3, 2])
    category = DynamicTable(name="mouth", description="", columns=licks)
    main = [tables.column("a", [5, 6, 7, 8]), tables.column("b", list("wxyz"))]
    nwb.add_acquisition(
        AlignedDynamicTable(
            name="table", description="", id=[3, 2, 1, 0], columns=main, category_tables=[category]
        )
    )
    with tables.both(tables.save(nwb, tmp_path_factory.mktemp("aligned") / "a.nwb")) as files:
        yield tuple(nwb.acquisition["table"] for nwb in files)


@pytest.mark.parametrize(
    "key",
    [
        1, np.s_[1:], [0, 2], "mouth", None, (2, "mouth"), (0, ("mouth", "licks")),
        (2, "mouth", "licks"), ("mouth", "licks", 3), ("mouth", "licks", [0, 3]), ("table", "a", 1),
        ("table", "a", np.where([True, False, True, False])), ("table", "a", ...),
    ],
    ids=str,
)  # fmt: skip
def test_aligned_keys_that_stock_takes(aligned, key):
    assert_same(aligned[0][key], aligned[1][key])


def test_aligned_tables_take_every_row_key(aligned):
    fast, stock = aligned
    frame = stock.to_dataframe()
    assert_same(fast.to_dataframe(), frame)
    assert_same(fast[np.int64(2)], stock[2])
    mask = frame["table", "a"] > 6
    for key in ([3, 0, 0], np.s_[::-1], range(1, 3), pd.Series([2, 1]), mask, mask.tolist()):
        assert_same(fast[key], frame.iloc[np.arange(4)[key]])
    for key in (frame.index, ("mouth", frame.index), ("mouth", "licks", frame.index)):
        with pytest.raises(ValueError, match="holds ids"):
            fast[key]
    with pytest.raises(TypeError):
        fast[1.5]


def test_columns_of_several_aligned_rows(aligned):
    fast, stock = aligned
    assert fast[[2, 0], "a"].tolist() == [7, 5]
    assert fast[[2, 0], ["b", "a"]].to_numpy().tolist() == [["y", 7], ["w", 5]]
    assert_same(fast[[2, 0], "mouth", "licks"], stock["mouth", "licks"][[2, 0]])
    assert_same(fast[1:, "mouth"], stock[1:]["mouth"])
    assert (fast[0, "id"], fast[0, ["a"]].to_numpy().tolist()) == (3, [[5]])
    for rows in (0, np.s_[:]):
        with pytest.raises(KeyError, match="its columns are"):
            fast[rows, "nothing"]


@pytest.mark.slow
def test_the_icephys_tables(path):
    create_icephys_testfile(str(path), randomize_data=False, with_missing_stimulus=True)
    names = ["intracellular_recordings", "icephys_simultaneous_recordings"]
    names += [f"icephys_{n}" for n in ("sequential_recordings", "repetitions")]
    with tables.both(path) as files:
        for name in [*names, "icephys_experimental_conditions"]:
            fast, stock = (getattr(nwb, name) for nwb in files)
            assert_same(fast.to_dataframe(), stock.to_dataframe(), name)
            for key in (0, [0, 1], np.s_[1:]):
                assert_same(fast[key], stock[key], name)
                assert_same(fast.get(key, index=False), stock.get(key, index=False), name)
        options = {"electrode_refs_as_objectids": True, "stimulus_refs_as_objectids": True}
        assert_same(*(nwb.intracellular_recordings.to_dataframe(**options) for nwb in files))


@pytest.mark.slow
def test_extension_types(tmp_path):
    # In its own process, since an extension stays registered.
    run_python(
        """
        import pynwb
        from hdmf.common import DynamicTable, VectorData
        from pynwb.spec import NWBDatasetSpec, NWBGroupSpec, NWBNamespaceBuilder
        from tests.support import tables

        builder = NWBNamespaceBuilder("doc", "ndx-test", version="0.1.0", author="a", contact="a")
        builder.include_namespace("core")
        for name in ("Doubled", "Joined"):
            spec = NWBDatasetSpec("doc", neurodata_type_def=name, neurodata_type_inc="VectorData")
            builder.add_spec("ndx-test.yaml", spec)
        spec = NWBGroupSpec("doc", neurodata_type_def="Noted", neurodata_type_inc="DynamicTable")
        builder.add_spec("ndx-test.yaml", spec)
        builder.export("ndx-test.namespace.yaml", outdir=folder)
        pynwb.load_namespaces(f"{folder}/ndx-test.namespace.yaml")

        @pynwb.register_class("Doubled", "ndx-test")
        class Doubled(VectorData):
            def get(self, key, **kwargs):
                assert isinstance(key, slice) or self.name == "c"
                return super().get(key) * 2

        @pynwb.register_class("Joined", "ndx-test")
        class Joined(VectorData):
            def get(self, key, **kwargs):
                return "-".join(super().get(key))

        @pynwb.register_class("Noted", "ndx-test")
        class Noted(DynamicTable):
            def get(self, key, *args, **kwargs):
                found = super().get(key, *args, **kwargs)
                return found.assign(note=1) if hasattr(found, "assign") else found

        columns = [
            *tables.ragged(Doubled(name="a", description="", data=np.arange(6.0)), [2, 0, 1, 3]),
            *tables.ragged(Joined(name="b", description="", data=list("uvwxyz")), [2, 0, 1, 3]),
            Doubled(name="c", description="", data=np.arange(4)),
        ]
        nwb = tables.new_file()
        nwb.add_acquisition(Noted(name="table", description="", columns=columns))
        with tables.both(tables.save(nwb, f"{folder}/test.nwb")) as files:
            fast, stock = (nwb.acquisition["table"] for nwb in files)
            assert type(fast) is Noted
            with fastnwb.count_reads() as reads, fastnwb.configure(max_gap_bytes=0):
                fast["a"][[0, 3]]
            assert reads["/acquisition/table/a"].bytes == 5 * 8
            for key in (0, 1, [1], [0, 3], np.s_[:]):
                assert_same(fast[key], stock[key], str(key))
            assert_same(np.asarray(fast["c"]), np.asarray(stock["c"]))

        # Types can still be defined, now that the patches are installed.
        type("Later", (VectorData,), {})
        """,
        folder=tmp_path,
    )


MAIN = r"its columns are: id, a, b; its categories are: mouth \(licks\)$"
MOUTH = "'mouth' has no column 'typo'; its columns are: id, licks$"


@pytest.mark.parametrize(
    ("key", "listed"),
    [
        ("typo", MAIN), ("id", MAIN), ((0, "typo"), MAIN), (("typo", "licks"), MAIN),
        (("typo", "licks", 0), MAIN), (("table", "typo"), MAIN), (("a", 0), MAIN),
        ((0, "typo", "licks"), MAIN), ((0, ("table", "typo")), MAIN),
        (("mouth", "typo"), MOUTH), (("mouth", "typo", 0), MOUTH), ((0, "mouth", "typo"), MOUTH),
        ((0, ("mouth", "typo")), MOUTH), ("mouth.typo", "which has no column 'typo'.*id, licks$"),
    ],
    ids=str,
)  # fmt: skip
def test_an_unknown_name_in_an_aligned_table(aligned, key, listed):
    fast, stock = aligned
    with pytest.raises(KeyError) as expected:
        stock[key]
    assert type(expected.value) is KeyError
    with pytest.raises(KeyError, match=listed) as caught:
        fast[key]
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.args, str(copy)) == (expected.value.args, str(caught.value))
