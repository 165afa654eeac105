"""Wherever rows are taken, a frame means the rows with its ids, in its order."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from hdmf.common import AlignedDynamicTable, DynamicTable
from pynwb import NWBHDF5IO, TimeSeries
from pynwb.ecephys import ElectricalSeries

import fastnwb
from tests.support import tables

IDS = [3, 900, 0, 1, 7]
SNR = [2.0, 5.0, 1.0, 4.0, 3.0]
# The rows with an SNR above 2, by ascending SNR.
BEST = [4, 3, 1]


def session(ids=IDS):
    """Each unit has one spike, and each channel one value, which is the position of its row."""
    nwb = tables.new_file()
    nwb.add_unit_column("snr", "")
    nwb.add_trial_column("reward", "")
    device = nwb.create_device(name="probe")
    group = nwb.create_electrode_group(name="g", description="", location="CA1", device=device)
    for row, (id_, snr) in enumerate(zip(ids, SNR, strict=True)):
        nwb.add_unit(id=id_, spike_times=[float(row)], snr=snr)
        nwb.add_trial(id=id_, start_time=float(row), stop_time=row + 0.5, reward=snr)
        nwb.add_electrode(id=IDS[row], group=group, location="CA1", imp=snr)
    region = nwb.create_electrode_table_region([1, 4, 3, 0], "some")
    data = np.tile([1, 4, 3, 0], (9, 1))
    nwb.add_acquisition(ElectricalSeries(name="e", data=data, electrodes=region, rate=1.0))
    nwb.add_acquisition(TimeSeries(name="plain", data=data, unit="m", rate=1.0))
    return nwb


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return str(tables.save(session(), tmp_path_factory.mktemp("frames") / "a.nwb"))


@pytest.fixture(scope="module")
def nwb(file):
    with fastnwb.FastNWBHDF5IO(file) as io:
        yield io.read()


def saved_rows(source, target, rows):
    fastnwb.save_part(source, target, only="units", rows={"units": rows}, overwrite=True)
    with NWBHDF5IO(target) as io:
        return [SNR.index(snr) for snr in io.read().units["snr"][:]]


def spiking_rows(units, rows):
    return [train[0] for (train,) in fastnwb.read_spikes(units, [0], [9], rows=rows)]


@pytest.fixture(params=["table", "cells", "ragged", "spikes", "bins", "stock", "save_part"])
def rows_of(request, file, nwb, tmp_path):
    """A function that gives the positions of the units that a call takes a key for."""
    units = nwb.units

    def of_stock(key):
        with NWBHDF5IO(file) as io:
            return spiking_rows(io.read().units, key)

    return {
        "table": lambda key: [SNR.index(snr) for snr in units[key].snr],
        "cells": lambda key: [train[0] for train in units[key, "spike_times"]],
        "ragged": lambda key: fastnwb.read_ragged(units["spike_times"], key).values.tolist(),
        "spikes": lambda key: spiking_rows(units, key),
        "bins": lambda key: [
            counts.argmax() for counts in fastnwb.bin_spikes(units, [0], np.arange(6), rows=key)
        ],
        "stock": of_stock,
        "save_part": lambda key: saved_rows(file, tmp_path / "part.nwb", key),
    }[request.param]


def advised(error, **names):
    """The keys that an error tells to write, evaluated."""
    call = r"(?:table\[(.*?)\]|rows=\{'units': (.*?)\}|(?:rows|channels)=(.*?))"
    found = re.findall(rf"(?:write|or) {call}(?=$|, or| with| if| to)", str(error.value))
    return [eval("".join(code), {"pd": pd, **names}) for code in found]


def test_a_frame_means_the_rows_with_its_ids(rows_of, nwb, file):
    for frame in (nwb.units.to_dataframe(), fastnwb.read_table(file, "units")):
        best = frame[frame.snr > 2].sort_values("snr")
        for key in (best, best.reset_index(), best[[]], best.assign(snr=0, reward=1)):
            assert rows_of(key) == BEST
        assert rows_of(frame[frame.snr > 9]) == []


def test_ids_survive_a_merge_after_reset_index(nwb):
    best = nwb.units[BEST].reset_index()
    merged = best.merge(pd.DataFrame({"snr": SNR, "file": list("abcde")}))
    for key in (merged, merged.set_index("snr"), merged.astype({"id": float})):
        assert spiking_rows(nwb.units, key) == BEST
    assert spiking_rows(nwb.units, nwb.units[[2, 0, 2]]) == [2, 0, 2]


def test_a_frame_without_its_ids_is_refused(rows_of, nwb):
    frame = nwb.units[[2, 3], ["snr"]]
    for key in (frame.reset_index(drop=True), frame.set_index("snr"), frame.merge(frame)):
        with pytest.raises(ValueError, match="no index or column named 'id'"):
            rows_of(key)
    with pytest.raises(ValueError, match="different ids"):
        rows_of(frame.assign(id=[1, 0]))


def test_unknown_and_repeated_ids(rows_of):
    for unknown in (2, np.nan, "3"):
        with pytest.raises(ValueError, match=f"none of the rows of 'units' has: {unknown!r}"):
            rows_of(pd.DataFrame({"id": [3, unknown]}))


def test_only_an_id_that_is_asked_for_must_be_unique():
    units = session(ids=[5, 6, 5, 7, 8]).units
    assert spiking_rows(units, units[[4, 1]]) == [4, 1]
    with pytest.raises(ValueError, match=r"several rows of 'units' have the same id \(5\)"):
        spiking_rows(units, units[[0, 1]])


def test_frames_of_other_files_are_refused(rows_of, file, tmp_path):
    other = shutil.copy(file, tmp_path)
    both = fastnwb.read_table([file, other], "units").sort_values("snr").query("snr > 2")
    for key in (both, both.reset_index(), both.reset_index("file")):
        with pytest.raises(ValueError, match=r"rows of 2 files.*groupby\('file'\)"):
            rows_of(key)
    by_file = dict(list(both.groupby("file")))
    assert rows_of(by_file[file]) == BEST
    with pytest.raises(ValueError, match=f"seems to be from {re.escape(other)}") as error:
        rows_of(by_file[other])
    assert [rows_of(key) for key in advised(error, ids=both.loc[other].index)] == [BEST]


def test_any_name_of_the_file_will_do(nwb, file, tmp_path, monkeypatch):
    monkeypatch.chdir(file.removesuffix("a.nwb"))
    frame = fastnwb.read_table("./a.nwb", "units").iloc[BEST]
    assert spiking_rows(nwb.units, frame) == BEST
    monkeypatch.chdir(tmp_path)
    assert spiking_rows(nwb.units, frame) == BEST
    with pytest.raises(ValueError, match="seems to be from"):
        spiking_rows(nwb.units, frame.rename(index={"./a.nwb": "b.nwb"}))


def test_frames_of_other_tables_are_refused(nwb, file):
    trials = nwb.trials.to_dataframe()
    surveyed = fastnwb.read_table(file, "trials", columns="reward")
    for key in (trials, trials[trials.reward > 2].assign(late=True), surveyed):
        with pytest.raises(ValueError, match="from the table 'trials'"):
            spiking_rows(nwb.units, key)
    with pytest.raises(ValueError, match="from the table 'trials'"):
        spiking_rows(session().units[:], trials)


def test_misleading_keys_get_advice_that_works(rows_of, nwb, file):
    for whole in (nwb.units.to_dataframe(), fastnwb.read_table(file, "units")):
        frame = whole.sort_values("snr")
        mask = frame.snr > 2
        with pytest.raises(ValueError, match="not in the order") as error:
            rows_of(mask)
        assert rows_of(advised(error, frame=frame, mask=mask)[0]) == BEST
        for ids in (frame[mask].index, frame[mask].reset_index()["id"]):
            with pytest.raises(ValueError, match="holds ids") as error:
                rows_of(ids)
            keys = advised(error, frame=frame[mask], ids=ids)
            assert [rows_of(key) for key in keys[:2]] == [BEST, BEST]


def test_a_frame_selects_from_a_frame(nwb, file, tmp_path):
    other = shutil.copy(file, tmp_path)
    both = fastnwb.read_table([file, other], "units", columns=["snr", "spike_times"])
    own = nwb.units.to_dataframe()
    assert spiking_rows(own.iloc[::-1], own.iloc[BEST]) == BEST
    assert spiking_rows(own, both.iloc[BEST]) == BEST
    assert spiking_rows(both, both.iloc[[9, 0, 6]]) == [4, 0, 1]
    for units, rows, fault in (
        (both, own, "same id"),
        (own, both, "2 files"),
        (both.loc[[file]], both.loc[[other]], "none of the rows"),
        (own.reset_index(drop=True), own, "named 'id'"),
    ):
        with pytest.raises(ValueError, match=fault):
            spiking_rows(units, rows)
    mask = own.snr.sort_values() > 2
    with pytest.raises(ValueError, match="not that of the frame") as error:
        spiking_rows(own, mask)
    assert spiking_rows(own, advised(error, frame=own, mask=mask)[0]) == [1, 3, 4]


def test_a_frame_of_electrodes_selects_channels(nwb, file):
    series = nwb.acquisition["e"]
    for frame in (series.electrodes[:], nwb.electrodes[:], fastnwb.read_table(file, "electrodes")):
        best = frame[frame.imp > 2].sort_values("imp")
        assert fastnwb.read_windows(series, [1], 0, 0, channels=best).tolist() == [[BEST]]
        assert fastnwb.read_between(series, 1, 1, channels=best)[0].tolist() == [BEST]
    for name, key, fault in (
        ("e", nwb.electrodes[:], "none of the channels of 'e' has: 0"),
        ("e", nwb.units[BEST], "from the table 'units'"),
        ("plain", best, "no electrode or ROI"),
    ):
        with pytest.raises(ValueError, match=fault):
            fastnwb.read_windows(nwb.acquisition[name], [1], 0, 0, channels=key)


def test_an_aligned_table_and_its_category_each_have_their_ids(path):
    category = DynamicTable(name="inner", description="")
    category.add_column("cells", "", index=True)
    for row in range(3):
        category.add_row(cells=[row])
    table = AlignedDynamicTable(name="outer", description="", id=[2, 0, 1])
    table.add_column("row", "", data=[0, 1, 2])
    table.add_category(category)
    nwb = tables.new_file()
    nwb.add_acquisition(table)
    with fastnwb.FastNWBHDF5IO(tables.save(nwb, path)) as io:
        table = io.read().acquisition["outer"]
        category = table.get_category("inner")
        surveyed = fastnwb.read_table(path, "acquisition/outer", columns=["inner.cells"])
        whole = table.to_dataframe()
        for frame in (whole, whole.reset_index(), whole["inner"], category[:], surveyed):
            key = frame.iloc[[1, 0]]
            assert table[key]["outer", "row"].tolist() == [1, 0]
            assert table[key, "row"].tolist() == [1, 0]
            assert fastnwb.read_ragged(category["cells"], key).values.tolist() == [1, 0]


def test_a_file_behind_a_url(file, serve, tmp_path):
    url, other = (serve(file).url for _ in range(2))
    frame = fastnwb.read_table(f"{url}?token=secret", "units").iloc[BEST]
    with fastnwb.FastNWBHDF5IO(f"{url}?token=secret") as io:
        units = io.read().units
        assert spiking_rows(units, frame) == BEST
        with pytest.raises(ValueError, match="seems to be from") as error:
            spiking_rows(units, fastnwb.read_table(f"{other}?token=secret", "units"))
    assert "secret" not in str(error.value)
    assert saved_rows(url, tmp_path / "part.nwb", frame) == BEST


def test_a_column_by_itself_points_to_its_table(nwb):
    with pytest.raises(TypeError, match=r"table\[frame, 'column'\]"):
        nwb.units["spike_times"][nwb.units[BEST]]
    assert fastnwb.explain(nwb.units["spike_times"], nwb.units[BEST]).bytes_wanted == 3 * 8


def test_a_column_of_files_counts_unless_it_is_the_tables_own(nwb, file, tmp_path):
    copies = [shutil.copy(file, tmp_path / name) for name in ("one.h5", "two.h5")]
    with pytest.raises(ValueError, match="2 files"):
        spiking_rows(nwb.units, fastnwb.read_table(copies, "units").reset_index())
    units = session().units
    units.add_column("file", "", data=[f"{row}.nwb" for row in range(5)])
    assert spiking_rows(units, units[BEST]) == BEST


def test_a_shared_and_an_added_column_do_not_hide_another_table():
    nwb = session()
    nwb.units.add_column("location", "", data=["CA1"] * 5)
    electrodes = nwb.electrodes[BEST].assign(is_deep=True)
    with pytest.raises(ValueError, match="from the table 'electrodes'"):
        spiking_rows(nwb.units, electrodes)
    assert spiking_rows(nwb.units, nwb.units[BEST].assign(imp=1, is_deep=True)) == BEST
