"""Times in a store that are out of order."""

import numpy as np
import pytest
import zarr
from hdmf_zarr import NWBZarrIO

import fastnwb
from tests.analysis.test_order import STAMPS, check_range, in_memory
from tests.support import stores
from tests.support.timed import with_trains


@pytest.mark.parametrize("enabled", [False, True])
def test_the_order_is_checked_once_and_again_after_a_write(tmp_path, enabled):
    times = np.arange(400_000) / 1000
    nwb = with_trains([times])
    nwb.add_acquisition(in_memory(times))
    store = stores.save(nwb, tmp_path / "order.nwb.zarr")
    with NWBZarrIO(str(store), "r") as io, fastnwb.configure(cache_bytes=0):
        nwb = stores.read_fast(io) if enabled else io.read()
        read_bytes = []
        for _ in range(2):
            with fastnwb.count_reads() as reads:
                check_range(nwb, times, 5, 6)
            read_bytes.append(reads[STAMPS].bytes)
        assert read_bytes[0] - read_bytes[1] >= times.nbytes

        times[277_777] = 5.5
        for name in ("acquisition/s/timestamps", "units/spike_times"):
            zarr.open_array(str(store / name), mode="r+")[277_777] = 5.5
        with pytest.warns(UserWarning, match="index 277777"):
            check_range(nwb, times, 5, 6)
