from datetime import datetime, timedelta, timezone

import pytest
from pynwb import NWBFile
from pynwb.file import Subject

from tests.support import tables

AREAS = ["VISp", "CA1", "DG"]


def write_session(path, number):
    """The second has one more column and no subject, and the third has no units."""
    start = datetime(2024, 1, 1 + number, tzinfo=timezone(timedelta(hours=number)))
    nwb = NWBFile("d", f"n{number}", start, session_id=f"s{number}")
    if number != 1:
        nwb.subject = Subject(subject_id=f"m{number}", genotype="wt")
    device = nwb.create_device(name="probe")
    shank = nwb.create_electrode_group(name="shank", description="", location="x", device=device)
    for i in range(6):
        nwb.add_electrode(group=shank, location=AREAS[i // 2])
    if number != 2:
        extra = {"peak.time": 0.5} if number == 1 else {}
        for name in ("quality", "snr", *extra):
            nwb.add_unit_column(name, "")
        for i in range(3):
            cells = {"quality": ["good", "mua"][i % 2], "snr": i + number / 10, **extra}
            times = [i + 0.5] * (i + 1)
            nwb.add_unit(id=10 + i, spike_times=times, electrodes=[2 * i, 2 * i + 1], **cells)
    path.parent.mkdir(exist_ok=True)
    return str(tables.save(nwb, path))


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dandiset") / "sets [1]"
    folder.mkdir()
    return [write_session(folder / f"sub-{i}" / f"ses{i}.nwb", i) for i in range(4)]
