"""The warning for a column of 0 and 1 that is used as a key, where a mask was meant."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hdmf.common import DynamicTableRegion, EnumData
from pynwb import TimeSeries

import fastnwb
from tests.support import tables
from tests.support.checks import assert_same
from tests.support.timed import with_trains

DATA = np.arange(16.0).reshape(4, 4)
CODES = np.array([0, 0, 1, 1])


@pytest.fixture(scope="module")
def nwb(tmp_path_factory):
    nwb = with_trains([[1.0], [2.0], [3.0], [4.0]])
    nwb.add_acquisition(TimeSeries(name="s", data=DATA, unit="V", rate=1.0))
    for i in range(4):
        nwb.add_trial(start_time=float(i), stop_time=i + 1.0)
    region = {"col_cls": DynamicTableRegion, "table": nwb.trials}
    nwb.units.add_column("trial", "a region", data=CODES, **region)
    nwb.units.add_column("label", "text", data=list("abcd"))
    nwb.units.add_column("kind", "an enum", data=CODES, col_cls=EnumData, enum=list("wxyz"))
    path = tables.save(nwb, tmp_path_factory.mktemp("flags") / "flags.nwb")
    with fastnwb.FastNWBHDF5IO(path) as io:
        yield io.read()


READS = {
    "rows": lambda nwb, key: nwb.acquisition["s"].data[key],
    "columns": lambda nwb, key: nwb.acquisition["s"].data[..., key],
    "table": lambda nwb, key: nwb.trials[key].to_numpy(),
    "cells": lambda nwb, key: nwb.units[key, "label"],
    "column": lambda nwb, key: nwb.trials["stop_time"][key],
    "ragged": lambda nwb, key: nwb.units["spike_times"][key],
    "region": lambda nwb, key: nwb.units["trial"].get(key, index=True),
    "channels": lambda nwb, key: fastnwb.read_between(nwb.acquisition["s"], 0, 1, channels=key),
    "units": lambda nwb, key: fastnwb.bin_spikes(nwb.units, [0], [0, 2], rows=key),
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize(
    "key", [CODES, np.array([1, 0, 1, 0], "u1"), [0, 1, 1, 0], pd.Series(CODES)], ids=type
)
def test_flags_get_one_warning_and_are_still_positions(nwb, name, key):
    with pytest.warns(UserWarning, match=r"\.astype\(bool\)") as caught:
        got = READS[name](nwb, key)
    assert [warning.filename for warning in caught] == [__file__]
    assert_same(got, READS[name](nwb, np.asarray(key, int) - 4))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("key", [[0, 1], [0, 1, 1], [0, 1, 2, 1], [0, 1, -1, 1], [1] * 5], ids=str)
def test_plausible_positions_get_no_warning(nwb, name, key):
    assert_same(READS[name](nwb, key), READS[name](nwb, np.array(key) % 4 - 4))


def test_keys_that_regions_and_enums_make_get_no_warning(nwb):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert nwb.units["trial"][:, "stop_time"].tolist() == [1, 1, 2, 2]
        assert nwb.units["trial"][:].index.tolist() == CODES.tolist()
        assert list(nwb.units["kind"][:]) == list("wwxx")
        assert len(nwb.units.to_dataframe()) == 4
