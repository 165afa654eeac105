"""The pages of the manual whose examples need heavy packages."""

import matplotlib
import numpy as np
import pytest
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import docs, stores
from tests.support.checks import assert_same

matplotlib.use("agg")


@pytest.fixture
def run(demo, serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda page: docs.run_page(page, demo, serve)


@pytest.mark.parametrize("page", docs.pages(heavy=True), ids=lambda page: page.name)
def test_examples(run, page, demo):
    if page.stem == "zarr":
        stores.export(demo, "session.nwb.zarr")
    with fastnwb.count_reads() as reads:
        run(page)
    assert reads


def test_the_example_of_to_dask(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docs.run_docstring(fastnwb.to_dask, demo)


def test_the_worked_analysis_finds_what_the_demo_holds(run, demo, tmp_path):
    found = run(docs.ROOT / "docs/worked-analysis.md")
    assert 0 < found["edges"][found["rates"].mean(axis=0).argmax()] < 0.15
    at_the_spike = found["average"][np.abs(found["lags"]).argmin(), -1]
    assert at_the_spike < 0.9 * found["average"].min() < 0
    assert (tmp_path / "worked-analysis.png").stat().st_size > 10_000
    with NWBHDF5IO(demo) as io:
        centres = np.rint(found["spike_times"] * 1000).astype(int)
        volts = io.read().acquisition["lfp"].get_data_in_units()
    assert_same(found["windows"], volts[centres[:, None] + np.arange(-150, 151)])
