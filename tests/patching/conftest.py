import numpy as np
import pytest
from hdmf.common import AlignedDynamicTable, DynamicTable
from pynwb import NWBHDF5IO

from tests.opening.conftest import write_session


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    path = write_session(tmp_path_factory.mktemp("session") / "session.nwb")
    with NWBHDF5IO(path, "a") as io:
        nwb = io.read()
        inner = DynamicTable(name="inner", description=" padded ")
        inner.add_column("x", "")
        aligned = AlignedDynamicTable(name="aligned", description="", category_tables=[inner])
        for x in (0.1, 0.2):
            aligned.add_row(inner={"x": np.float32(x)})
        nwb.add_analysis(aligned)
        io.write(nwb)
    return path
