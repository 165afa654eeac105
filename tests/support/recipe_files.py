"""Write the files that the manual's recipes read, with stock pynwb."""

from datetime import datetime, timezone

import h5py
import numpy as np
from pynwb import NWBHDF5IO, NWBFile, TimeSeries
from pynwb.icephys import CurrentClampSeries, CurrentClampStimulusSeries
from pynwb.ophys import Fluorescence, ImageSegmentation, OpticalChannel


def _session(onsets=()):
    nwb = NWBFile("made-up data", "recipe", datetime(2024, 1, 1, tzinfo=timezone.utc))
    for onset in onsets:
        nwb.add_trial(start_time=onset, stop_time=onset + 1)
    return nwb


def _write(nwb, path):
    with NWBHDF5IO(path, "w") as io:
        io.write(nwb)


def write_ecephys(path, seed):
    """Units whose ids are not their positions, with one to three electrodes in several areas."""
    rng = np.random.default_rng(seed)
    nwb = _session(onsets=[2.0, 5.5, 9.0, 14.25])
    device = nwb.create_device(name="probe")
    shank = nwb.create_electrode_group(name="shank", description="", location="", device=device)
    for area in ["CA1", "CA3", "VISp"] * 2:
        nwb.add_electrode(group=shank, location=area)
    nwb.add_unit_column("quality", "the sorter's label")
    for unit in range(18):
        nwb.add_unit(
            id=100 + unit,
            spike_times=np.sort(rng.uniform(0, 20, 300)),
            electrodes=rng.permutation(6)[: 1 + unit % 3].tolist(),
            quality="mua" if unit % 4 == 0 else "good",
        )
    _write(nwb, path)


def write_units_in(path, units, has_index=True, as_bytes=False):
    """Good units, each with an electrode in each of its areas. Other writers store no index."""
    nwb = _session(onsets=[0.5])
    device = nwb.create_device(name="probe")
    shank = nwb.create_electrode_group(name="shank", description="", location="", device=device)
    areas = sorted({area for unit in units for area in unit})
    for area in areas:
        nwb.add_electrode(group=shank, location=area, x=0.1 * len(area))
    nwb.add_unit_column("quality", "the sorter's label")
    for number, unit in enumerate(units):
        electrodes = np.array([areas.index(area) for area in unit], int)
        nwb.add_unit(spike_times=[0.55 + number / 10], electrodes=electrodes, quality="good")
    _write(nwb, path)
    with h5py.File(path, "r+") as file:
        if not has_index:
            del file["units/electrodes_index"]
        if as_bytes:
            table = file["general/extracellular_ephys/electrodes"]
            attributes = dict(table.pop("location").attrs)
            table.create_dataset("location", data=np.array(areas, "S")).attrs.update(attributes)
    return path


def write_ophys(path, masks, as_suite2p):
    """20 s of traces of some of the ROIs, in another order.

    Suite2p stores a rate, and in ``iscell`` a flag and a probability as floats.
    """
    rng = np.random.default_rng(0)
    nwb = _session()
    plane = nwb.create_imaging_plane(
        name="plane",
        optical_channel=OpticalChannel(name="green", description="", emission_lambda=510.0),
        description="layer 2/3",
        device=nwb.create_device(name="microscope"),
        excitation_lambda=920.0,
        indicator="GCaMP6f",
        location="VISp",
    )
    module = nwb.create_processing_module(name="ophys", description="")
    segmentation = ImageSegmentation()
    module.add(segmentation)
    rois = segmentation.create_plane_segmentation(name="rois", description="", imaging_plane=plane)
    rois.add_column("iscell", "1 for a cell, else 0")
    for roi in range(8):
        image = rng.random((12, 16)) * (rng.random((12, 16)) < 0.05)
        pixels = [(x, y, image[x, y]) for x, y in np.argwhere(image).tolist()]
        voxels = [(x, y, 0, weight) for x, y, weight in pixels]
        kinds = {"image_mask": image, "pixel_mask": pixels, "voxel_mask": voxels}
        flag = int(roi % 3 > 0)
        iscell = np.array([flag, 0.1 + 0.8 * flag]) if as_suite2p else flag
        rois.add_roi(id=10 + roi, iscell=iscell, **{kind: kinds[kind] for kind in masks})
    traces = Fluorescence()
    module.add(traces)
    traces.create_roi_response_series(
        name="plane0",
        data=rng.random((600, 6), np.float32),
        rois=rois.create_roi_table_region(description="", region=[7, 0, 2, 1, 6, 4]),
        unit="n.a.",
        **({"rate": 30.0} if as_suite2p else {"timestamps": np.arange(600) / 30}),
    )
    _write(nwb, path)


def write_icephys(path, paired_by):
    """Current-clamp sweeps, of which 0 and 3 are ramps and 6 has no stimulus.

    Stimuli and responses are paired by a "table", by "number" as from Igor, or by "name".
    """
    rng = np.random.default_rng(0)
    nwb = _session()
    nwb.add_acquisition(TimeSeries(name="temperature", data=[34.0], unit="degC", rate=1.0))
    device = nwb.create_device(name="amplifier")
    electrode = nwb.create_icephys_electrode(name="pipette", description="", device=device)
    has_table, by_name = paired_by == "table", paired_by == "name"
    for sweep in range(7):
        shared = {
            "electrode": electrode,
            "gain": 1.0,
            "rate": 10_000.0,
            "starting_time": 10.0 * sweep,
            "sweep_number": None if by_name else np.uint32(sweep),
            "stimulus_description": "Ramp" if sweep in (0, 3) else "Step",
        }
        current = np.zeros(3000, np.int16)
        current[500:2500] = 20 * sweep - 50
        voltage = (current + rng.normal(-700, 5, 3000)).astype(np.int16)
        stimulus = CurrentClampStimulusSeries(
            name=f"data_{sweep:05}_{'AD0' if by_name else 'DA0'}",
            data=current,
            conversion=1e-12,
            **shared,
        )
        response = CurrentClampSeries(
            name=f"data_{sweep:05}_AD0", data=voltage, conversion=1e-4, **shared
        )
        if sweep == 6:
            if has_table:
                nwb.add_intracellular_recording(electrode=electrode, response=response)
            else:
                nwb.add_acquisition(response)
        elif has_table:
            nwb.add_intracellular_recording(
                electrode=electrode,
                stimulus=stimulus,
                response=response,
                stimulus_start_index=500,
                stimulus_index_count=2000,
                response_start_index=500,
                response_index_count=2000,
            )
        else:
            nwb.add_stimulus(stimulus)
            nwb.add_acquisition(response)
    _write(nwb, path)


def write_lfp(path, onsets, **clock):
    """Ten seconds of an LFP whose two channels hold the time of each sample, in volts."""
    nwb = _session(onsets)
    times = clock["timestamps"] if "timestamps" in clock else np.arange(0, 10, 1 / clock["rate"])
    data = np.stack([times, times], axis=1) * 1000
    nwb.add_acquisition(TimeSeries(name="lfp", data=data, unit="V", conversion=1e-3, **clock))
    _write(nwb, path)
