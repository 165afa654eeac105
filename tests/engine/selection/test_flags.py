"""The error for a column of 0 and 1 that is used as a key, where a mask was meant."""

import re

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
    "region's cells": lambda nwb, key: nwb.units["trial"][key, "stop_time"],
    "text": lambda nwb, key: nwb.units["label"][key],
    "enum": lambda nwb, key: nwb.units["kind"][key],
    "mesh": lambda nwb, key: nwb.acquisition["s"].data[np.ix_(key, [3, 1])],
    "flat arrays": lambda nwb, key: fastnwb.read_ragged(nwb.units["spike_times"], key).values,
    "interval": lambda nwb, key: nwb.units.get_unit_spike_times(np.asarray(key), (0, 9)),
    "list of units": lambda nwb, key: nwb.units.get_unit_spike_times(np.asarray(key).tolist()),
    "channels": lambda nwb, key: fastnwb.read_windows(
        nwb.acquisition["s"], [1], 0, 1, channels=key
    ),
    "units": lambda nwb, key: fastnwb.bin_spikes(nwb.units, [0], [0, 2], rows=key),
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize(
    "key", [CODES, np.array([1, 0, 1, 0], "u1"), [0, 1, 1, 0], pd.Series(CODES)], ids=type
)
def test_flags_are_refused_and_the_advice_works(nwb, name, key):
    with pytest.raises(TypeError, match="a 0 or a 1 for each") as caught:
        READS[name](nwb, key)
    as_mask, as_positions = (
        eval(code, {"np": np, "key": key})
        for code in re.findall(r"np\.asarray\(key\)\.astype\(\w+\)(?: - \d+)?", str(caught.value))
    )
    assert_same(READS[name](nwb, as_mask), READS[name](nwb, np.flatnonzero(key)))
    # With one more position, the key no longer has the length of a mask.
    longer = READS[name](nwb, [*key, 0])
    want = longer[..., :4] if name in ("columns", "channels") else longer[:4]
    assert_same(READS[name](nwb, as_positions), want)


def test_flags_for_two_axes_are_refused_but_not_paired_coordinates(nwb):
    data = nwb.acquisition["s"].data
    with pytest.raises(TypeError, match="a 0 or a 1 for each"):
        data[np.eye(4, dtype=int)]
    assert_same(data[np.arange(4), CODES], DATA[np.arange(4), CODES])


def test_a_lone_boolean_is_no_row(nwb):
    for read in (nwb.units.get, nwb.units["spike_times"].get, nwb.units["trial"].get):
        with pytest.raises(TypeError, match="cannot select rows with True"):
            read(True)


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("key", [[0, 1], [0, 1, 1], [0, 1, 2, 1], [0, 1, -1, 1], [1] * 5], ids=str)
def test_plausible_positions_are_taken(nwb, name, key):
    assert_same(READS[name](nwb, key), READS[name](nwb, np.array(key) % 4 - 4))


def test_keys_that_regions_and_enums_make_are_taken(nwb):
    region = nwb.units["trial"]
    assert region[:, "stop_time"].tolist() == [1, 1, 2, 2]
    assert nwb.units[:, "trial.stop_time"].tolist() == [1, 1, 2, 2]
    assert region[:].index.tolist() == region.to_dataframe().index.tolist() == CODES.tolist()
    assert list(nwb.units["kind"][:]) == list("wwxx")
    assert len(nwb.units.to_dataframe()) == 4
