"""hdmf-zarr 0.14 reads the stores of 0.13, but cannot write one, so another Python does."""

import os
import subprocess

import pytest

import fastnwb
from tests.support import contents, docs, stores, surveys
from tests.support.checks import assert_same
from tests.support.stores import main, open_store

WRITER = os.environ.get("FASTNWB_ZARR_2_PYTHON")
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(
        stores.ZARR_2 or not WRITER, reason="needs zarr 3, and a Python with zarr 2"
    ),
]


@pytest.fixture(scope="module")
def older_store(tmp_path_factory):
    store = str(tmp_path_factory.mktemp("older") / "session.nwb.zarr")
    code = "import sys, tests.storage.zarr.conftest as c; c.write_session(sys.argv[1])"
    subprocess.run([WRITER, "-c", code, store], cwd=docs.ROOT, check=True)
    return store


def test_tables_and_windows(older_store):
    with open_store(older_store) as io, open_store(older_store) as stock_io:
        fast, stock = stores.read_fast(io), stock_io.read()
        assert type(io).__name__ == "NWBZarrV2IO"
        with fastnwb.count_reads() as reads:
            assert_same(fast.units.to_dataframe(), stock.units.to_dataframe())
            assert_same(fast.units[[2, 7]], stock.units[[2, 7]])
            assert_same(fast.electrodes[3], stock.electrodes[3])
            window = fastnwb.read_windows(fast.acquisition["lfp"], [1.0], 0, 0.004)[0]
        assert_same(window, stock.acquisition["lfp"].data[1000:1005])
    assert {"/units/waveforms", "/acquisition/lfp/data"} <= set(reads)


def test_surveys_and_the_command(older_store):
    with open_store(older_store) as io:
        nwb = io.read()
        surveys.check_session(older_store, nwb)
        frame = fastnwb.read_table(older_store, "units", columns=["quality", "snr"])
        assert_same(frame.droplevel("file"), nwb.units.to_dataframe()[["quality", "snr"]])
    with open_store(older_store) as io:
        assert contents.listed(older_store) == contents.of_stock(io)
    assert main([older_store]) == 0


def test_pickled_references_locally_and_by_url(tmp_path, serve):
    store = tmp_path / "pickled.nwb.zarr"
    code = "import sys, numcodecs, tests.storage.zarr.conftest as c; "
    code += "c.stores.writer.__defaults__ = 'w', numcodecs.Pickle; c.write_session(sys.argv[1])"
    allowed = os.environ | {"NUMCODECS_ALLOW_UNSAFE_PICKLE_DECODE": "1"}
    subprocess.run([WRITER, "-c", code, store], cwd=docs.ROOT, env=allowed, check=True)
    assert "pickle" in (store / ".zmetadata").read_text()
    for place in (store, serve(store).url):
        frame = fastnwb.read_table(place, "electrodes", columns=["group"])
        assert frame.group.tolist() == [f"/general/extracellular_ephys/{g}" for g in "aaaabbbb"]
