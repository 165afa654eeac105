"""`save_part` with the filters of hdf5plugin, and what nwbinspector and DANDI make of parts."""

import os
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest
from nwbinspector import Importance, inspect_nwbfile_object
from pynwb import NWBHDF5IO, H5DataIO, TimeSeries
from pynwb.file import Subject

import fastnwb
from tests.support import tables
from tests.test_real_files import FILES

# nwbinspector takes a series that is shorter than it is wide for a transposed one.
GUESSES = {"check_data_orientation"}


@pytest.mark.parametrize("between", [None, (100, 250), (3, 50), (7, 7)])
@pytest.mark.parametrize(
    "name", ["Bitshuffle", "Blosc", "Blosc2", "BZip2", "Zstd", "LZ4", "Zfp", "SZ3"]
)
def test_the_values_stay(tmp_path, path, name, between):
    options = {"SZ3": {"absolute": 0.1}, "Zfp": {"accuracy": 0.1}}.get(name, {})
    plugin, values = getattr(hdf5plugin, name)(**options), np.sin(np.arange(3000.0)).reshape(-1, 10)
    data = H5DataIO(values, chunks=(100, 10), allow_plugin_filters=True, **plugin)
    nwb = tables.new_file()
    nwb.add_acquisition(TimeSeries(name="s", data=data, unit="V", rate=1.0))
    source = tables.save(nwb, tmp_path / "source.nwb")
    fastnwb.save_part(source, path, between=between)
    rows = slice(None) if between is None else slice(between[0], between[1] + 1)
    with h5py.File(source) as old, h5py.File(path) as new:
        was, now = (file["acquisition/s/data"] for file in (old, new))
        np.testing.assert_array_equal(now[:], was[rows])
        assert options or now._filters.keys() == was._filters.keys()


def critical(nwb):
    found = inspect_nwbfile_object(nwb, importance_threshold=Importance.CRITICAL)
    # A check that fails in itself ranks higher. One does if no unit has a spike.
    found = [message for message in found if message.importance == Importance.CRITICAL]
    return {(message.check_function_name, message.object_name) for message in found}


def choices(nwb):
    """All of a file, the middle of its first series or unit, and every other unit."""
    yield {}
    series = [s for s in nwb.all_children() if isinstance(s, TimeSeries) and len(s.data) > 2]
    clocks = [s.get_timestamps() for s in series if s.timestamps is not None or s.rate]
    if nwb.units is not None and len(nwb.units):
        yield {"only": "units", "rows": {"units": slice(None, None, 2)}}
        clocks += [nwb.units["spike_times"][0]] if "spike_times" in nwb.units else []
    for times in [times for times in clocks if len(times) > 2][:1]:
        yield {"between": sorted(times[len(times) * third // 3] for third in (1, 2))}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_nwbinspector_finds_nothing_new_in_parts_of_real_files(file, path):
    with NWBHDF5IO(file) as io:
        try:
            nwb = io.read()
        except Exception:
            pytest.skip("stock cannot read this file")
        known, chosen = critical(nwb), list(choices(nwb))
    for choice in chosen:
        fastnwb.save_part(file, path, overwrite=True, **choice)
        with NWBHDF5IO(path) as io:
            part = io.read()
            new = critical(part) - known
            if part.units and "spike_times" in part.units and not len(part.units.spike_times):
                # This check itself raises for a table without any spike.
                new = {found for found in new if "check_units_table_duration" not in found[0]}
        assert not {(check, name) for check, name in new if check not in GUESSES}, choice


@pytest.mark.slow
def test_dandi_organizes_two_parts_of_one_file(tmp_path):
    nwb, dandiset = tables.new_file(), tmp_path / "000001"
    nwb.subject = Subject(subject_id="m1")
    nwb.add_acquisition(TimeSeries(name="s", data=np.arange(20.0), unit="V", rate=1.0))
    source, parts = tables.save(nwb, tmp_path / "source.nwb"), []
    for start in (0, 10):
        parts.append(tmp_path / f"from{start}.nwb")
        fastnwb.save_part(source, parts[-1], between=(start, start + 9))
    dandiset.mkdir()
    (dandiset / "dandiset.yaml").write_text("identifier: '000001'\n")
    command = [sys.executable, "-c", "from dandi.cli.command import main; main()", "organize"]
    offline = {"DANDI_NO_ET": "1", "DANDI_CACHE": "ignore", "XDG_STATE_HOME": str(tmp_path)}
    subprocess.run(
        [*command, "-f", "copy", "-d", dandiset, *parts], env=os.environ | offline, check=True
    )
    assert len(list(dandiset.glob("sub-m1/*.nwb"))) == 2
