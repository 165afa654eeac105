import shutil
from datetime import datetime, timezone

import numpy as np
import pytest
from hdmf.common import DynamicTableRegion
from hdmf_zarr import ZarrDataIO
from pynwb import TimeSeries
from pynwb.file import Subject
from pynwb.misc import Units

from tests.support import stores
from tests.support.tables import column, new_file, ragged

UNITS = 12


def write_session(store):
    """A session in many small chunks."""
    rng, nwb = np.random.default_rng(0), new_file()
    nwb.experimenter, nwb.keywords, nwb.lab = ("a", "b"), ["x", "é"], "lab"
    born = datetime(2023, 1, 1, tzinfo=timezone.utc)
    nwb.subject = Subject(subject_id="m1", age="P90D", weight=0.02, date_of_birth=born)
    device = nwb.create_device(name="probe")
    for shank in "ab":
        group = nwb.create_electrode_group(name=shank, description="", location="", device=device)
        for _ in range(4):
            nwb.add_electrode(group=group, location=f"area {shank}")
    spikes = rng.integers(20, 60, UNITS)
    times = np.concatenate([np.sort(rng.uniform(0, 10, n)) for n in spikes])
    shapes = ZarrDataIO(rng.random((len(times), 4)), chunks=[50, 4])
    sites = rng.integers(0, 8, 2 * UNITS)
    region = DynamicTableRegion(name="electrodes", description="", data=sites, table=nwb.electrodes)
    nwb.units = Units(
        name="units",
        id=np.arange(UNITS) + 100,
        columns=[
            *ragged(column("spike_times", ZarrDataIO(times, chunks=[50])), spikes),
            *ragged(column("waveforms", shapes), np.ones(len(times), int), spikes),
            *ragged(region, [2] * UNITS),
            column("quality", rng.choice(["good", "mua"], UNITS).tolist()),
            column("snr", rng.random(UNITS)),
        ],
    )
    signal = rng.integers(-99, 99, (10_000, 8), "i2")
    lfp = TimeSeries(name="lfp", data=ZarrDataIO(signal, chunks=[1000, 4]), unit="V", rate=1000.0)
    stamps = ZarrDataIO(np.arange(10_000) / 1000, chunks=[1000])
    nwb.add_acquisition(lfp)
    nwb.add_acquisition(TimeSeries(name="stamped", data=lfp, unit="V", timestamps=stamps))
    for start in range(5):
        nwb.add_trial(start_time=float(start), stop_time=start + 0.5)
    return stores.save(nwb, store)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return write_session(tmp_path_factory.mktemp("stores") / "session.nwb.zarr")


@pytest.fixture
def own_store(store, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(store, tmp_path / "own.nwb.zarr")
