"""Frames with a column of spike times in `bin_spikes` and `read_spikes`."""

import numpy as np
import pandas as pd
import pytest
from pynwb import NWBHDF5IO

from fastnwb import bin_spikes, read_spikes, read_table
from tests.support.checks import assert_same

EVENTS, EDGES = np.array([9.0, 5.0, 50.0]), np.array([-0.5, 0.0, 0.1, 2.0])


@pytest.mark.parametrize("rows", [None, [7, 2, 7], slice(30, None, -3), [], 4])
@pytest.mark.slow
def test_a_pooled_frame_gives_what_stock_and_numpy_give(demo, rows):
    pooled = read_table([demo, demo], "units", columns=["spike_times"])[::-1]
    chosen = np.atleast_1d(
        pooled.index.get_level_values("id").to_numpy()[slice(None) if rows is None else rows]
    )
    with NWBHDF5IO(demo) as io:
        get = io.read().units.get_unit_spike_times
        counts = [np.diff(get(int(i)).searchsorted(EVENTS[:, None] + EDGES)) for i in chosen]
        spikes = [[get(int(i), in_interval=(t, t + 2)) for t in EVENTS] for i in chosen]
    got = bin_spikes(pooled, EVENTS, EDGES, rows=rows)
    assert_same(got, np.array(counts, "i4").reshape(-1, 3, 3))
    assert_same(read_spikes(pooled, EVENTS, EVENTS + 2, rows=rows), spikes)


def frame_of(trains, **columns):
    return pd.DataFrame({"spike_times": trains, **columns}).set_axis(
        pd.Index(range(10, 10 + len(trains)), name="id")
    )


def test_lists_empty_trains_and_no_rows():
    frame = frame_of([[], np.array([0.5, 1.5], "f4"), ()])
    assert bin_spikes(frame, [0.0], [0, 1, 2]).tolist() == [[[0, 0]], [[1, 1]], [[0, 0]]]
    spikes = read_spikes(frame, [0], [1])[1][0]
    assert_same(spikes, np.array([0.5], "f4"))
    assert not np.shares_memory(spikes, frame.spike_times[11])
    assert bin_spikes(frame[:0], [0.0], [0, 1]).shape == (0, 1, 1)
    assert read_spikes(frame[:0], [0], [1]) == []


def test_unobserved_bins():
    frame = frame_of([[0.5], [0.5, 1.5], []], obs_intervals=[[[0, 1]], np.array([[0, 2.0]]), []])
    got = bin_spikes(frame, [0.0], [0, 1, 2], unobserved=-1)
    assert got.tolist() == [[[1, -1]], [[1, 1]], [[-1, -1]]]
    got = bin_spikes(frame[["spike_times"]], [0.0, np.nan], [0, 1], unobserved=-1)
    assert got[..., 0].tolist() == [[1, -1], [1, -1], [0, -1]]


def test_disorder_names_the_row_of_the_frame():
    with pytest.warns(UserWarning, match="row 1 of 'frame/spike_times'"):
        assert bin_spikes(frame_of([[], [2.5, 0.5]]), [0.0], [0, 1], rows=[1]).tolist() == [[[1]]]


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA])
def test_a_missing_train_is_not_taken_for_silence(missing):
    frame = frame_of([[0.5], missing])
    with pytest.raises(ValueError, match=r"row 1 of .* is missing.*dropna"):
        bin_spikes(frame, [0.0], [0, 1])
    assert bin_spikes(frame, [0.0], [0, 1], rows=[0]).tolist() == [[[1]]]


@pytest.mark.parametrize("cell", [0.5, "text", ["a"], np.zeros((2, 2))])
def test_cells_that_are_no_trains(cell):
    with pytest.raises(TypeError, match=r"row 1 of .* must be a list of times"):
        read_spikes(frame_of([[0.5], cell]), [0], [1])


def test_a_frame_without_the_column():
    with pytest.raises(TypeError, match="'spike_times' column"):
        read_spikes(pd.DataFrame({"a": [1]}), [0], [1])


def test_pandas_keys():
    frame = frame_of([[0.5], [0.2, 0.4]], snr=[2, 1])
    assert bin_spikes(frame, [0.0], [0, 1], rows=frame.snr < 2).tolist() == [[[2]]]
    with pytest.raises(ValueError, match="not that of the frame"):
        bin_spikes(frame, [0.0], [0, 1], rows=frame.snr.sort_values() < 2)
    with pytest.raises(ValueError, match="holds ids"):
        bin_spikes(frame, [0.0], [0, 1], rows=frame.index)
