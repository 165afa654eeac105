"""What is saved: stock opens it, validates it, and finds the source's values."""

import shutil

import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO, H5DataIO
from pynwb.ecephys import EventDetection

import fastnwb
from fastnwb import save_part
from tests.saving.conftest import add_extension, series
from tests.support import tables, tuning
from tests.support.checks import assert_same
from tests.support.saved import check_random_part, check_saved, complaints

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*stored order", "ignore:these")]
LFP = "processing/ecephys/LFP/lfp"
ELECTRODES = "general/extracellular_ephys/electrodes"


@pytest.fixture
def edited(source, tmp_path):
    """A copy of the source, open for writing until the test closes it."""
    with h5py.File(shutil.copy(source, tmp_path / "edited.nwb"), "r+") as file:
        yield file


def closed(file):
    name = file.filename
    file.close()
    return name


def stored_form(path):
    """Each link, and each object's types, layout and attributes, with paths for references."""
    found = {}

    def note(name, info):
        link = file.get(name, getlink=True)
        if isinstance(link, h5py.SoftLink):
            found[name] = link.path
            return
        stored = file[name]
        attributes = {
            key: (file[v].name if isinstance(v, h5py.Reference) else repr(v), type_of(key, stored))
            for key, v in stored.attrs.items()
        }
        found[name] = [attributes]
        if isinstance(stored, h5py.Dataset):
            # How a compound is encoded depends on the version of the format.
            kind = stored.dtype if stored.dtype.names else stored.id.get_type().encode()
            found[name] += [kind, stored.shape, stored.maxshape]
            found[name] += [stored.chunks, stored._filters]

    def type_of(key, stored):
        return stored.attrs.get_id(key).get_type().encode()

    with h5py.File(path) as file:
        file.id.links.visit(note, info=True)
    return found


def test_a_whole_file_is_stored_alike(source, path):
    save_part(source, path)
    check_saved(source, path)
    own = dict.fromkeys([b"identifier", b"file_create_date", b"general/notes"])
    own[b"acquisition/video/external_file"] = None
    saved, original = stored_form(path), stored_form(source)
    assert saved | own == original | own


@pytest.mark.parametrize("first_seed", range(0, 24, 6))
def test_random_parts(source, path, first_seed):
    with tuning.saving_in_steps_of(1024, rows=7) if first_seed % 12 else tuning.costs():
        seeds = range(first_seed, first_seed + (1 if tables.SLOW_PYNWB else 6))
        saved = [check_random_part(source, path, np.random.default_rng(seed)) for seed in seeds]
    assert any(saved) or len(saved) == 1


def test_regions_are_renumbered_or_refused(source, path):
    rows = {"electrodes": [4, 3, 2, 1, 1], "units": [6, 0, 2]}
    save_part(source, path, rows=rows)
    check_saved(source, path, {ELECTRODES: rows["electrodes"], "units": rows["units"]})
    with pytest.raises(ValueError, match=f"'units' needs row 1 of '{ELECTRODES}'"):
        save_part(source, path, only="units", rows={"electrodes": [2]}, overwrite=True)


def test_repeated_rows_widen_an_index(source, path):
    rows = {"units": [2] * 200}
    save_part(source, path, only="units", rows=rows)
    check_saved(source, path, rows, only="units")


@pytest.mark.parametrize("between", [(2.5, 3.2), (1.25, 6.3), (9.6, 60), (-np.inf, np.inf)])
def test_between(source, path, between):
    save_part(source, path, between=between)
    check_saved(source, path, between=between)
    with fastnwb.FastNWBHDF5IO(source) as old, h5py.File(path) as file:
        lfp = old.read().processing["ecephys"]["LFP"]["lfp"]
        assert_same(file[f"{LFP}/data"][:], fastnwb.read_between(lfp, *between)[0])
        data = file[f"{LFP}/data"]
        assert (data.compression, data.shuffle, data.fletcher32) == ("gzip", True, True)
        assert type(file.get("acquisition/follower/timestamps", getlink=True)) is h5py.SoftLink
        assert len(file["acquisition/video/timestamps"]) == 50


def test_stored_chunks_are_copied_and_take_no_dropped_rows_along(source, path):
    save_part(source, path, only=LFP, between=(1.25, 3.3))  # the rows from 100 to 305
    with h5py.File(source) as old, h5py.File(path) as new:
        was, now = (file[f"{LFP}/data"].id for file in (old, new))
        assert now.read_direct_chunk((100, 3)) == was.read_direct_chunk((200, 3))
        assert now.read_direct_chunk((200, 0)) != was.read_direct_chunk((300, 0))
    with fastnwb.count_reads() as reads:
        save_part(source, path, only=LFP, overwrite=True)
    assert f"/{LFP}/data" not in reads


def test_unusual_storage(edited, path):
    def replace(name, data, **options):
        attributes = dict(edited.pop(f"acquisition/{name}").attrs)
        edited.create_dataset(f"acquisition/{name}", data=data, **options).attrs.update(attributes)
        return edited[f"acquisition/{name}"]

    replace("lzf/data", None, shape=(40, 2), dtype="f4", chunks=(8, 2), fillvalue=7)[9] = 1
    replace("clock/data", np.linspace(0, 1, 50), scaleoffset=1, chunks=(7,))
    layout = h5py.VirtualLayout((50,), "i8")
    edited.create_group("acquisition/follower/sync")
    edited.move("acquisition/follower/data", "acquisition/follower/sync/stored")
    layout[:] = h5py.VirtualSource(".", "acquisition/follower/sync/stored", (50,))
    virtual = edited.create_virtual_dataset("acquisition/follower/data", layout)
    virtual.attrs.update(edited["acquisition/follower/sync/stored"].attrs)
    full = h5py.h5t.C_S1.copy()  # ended by a zero, for which this text leaves no room
    full.set_size(3)
    lab = h5py.h5d.create(edited["general"].id, b"lab", full, h5py.h5s.create(h5py.h5s.SCALAR))
    lab.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array(b"abc"), full)
    edited["acquisition/lzf"].attrs.update(nothing=h5py.Empty("f4"), none=np.zeros(0))
    edited["analysis/again"] = edited["acquisition/lzf/data"]
    source = closed(edited)
    for between in (None, (1, 8)):
        save_part(source, path, between=between, overwrite=True)
        check_saved(source, path, between=between)
        with h5py.File(path) as file:
            assert file["general/lab"][()] == b"abc"
            assert not file["acquisition/follower/data"].is_virtual
            assert between or file["acquisition/lzf/data"].id.get_num_chunks() == 1


def test_linked_files_are_copied_in(source, tmp_path, path):
    linking = tmp_path / "linking.nwb"
    copied = shutil.copy(source, tmp_path / "copied.nwb")
    with NWBHDF5IO(copied) as old, NWBHDF5IO(linking, "w", manager=old.manager) as new:
        nwb, original = tables.new_file(), old.read()
        nwb.add_acquisition(original.processing["ecephys"]["LFP"]["lfp"])
        nwb.add_acquisition(series("data", original.acquisition["lzf"].data, rate=4.0))
        new.write(nwb)
        want = original.processing["ecephys"]["LFP"]["lfp"].data[75:176]
    with pytest.raises(ValueError, match="a file that it links to"):
        save_part(linking, copied, overwrite=True)
    save_part(linking, path, between=(1, 2))
    still_open = h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_DATASET | h5py.h5f.OBJ_GROUP)
    assert not [h for h in still_open if h5py.h5f.get_name(h).endswith(b"copied.nwb")]
    copied.unlink()
    with NWBHDF5IO(path) as io:
        nwb = io.read()
        assert_same(nwb.acquisition["lfp"].data[:], want)
        assert nwb.acquisition["lfp"].electrodes[:]["group"].iloc[0].device is nwb.devices["probe"]
        assert nwb.acquisition["data"].data.shape == (5, 2)


def test_what_an_extension_has_for_each_sample_is_cut(edited, path):
    add_extension(edited["acquisition/lzf"], "TimeSeries", "num_frames", np.arange(40.0))
    source = closed(edited)
    save_part(source, path, between=(1, 2))
    assert type(check_saved(source, path, between=(1, 2))["acquisition/lzf"]).__name__ == "Pose"
    with h5py.File(path) as file:
        assert file["acquisition/lzf/confidence"][:].tolist() == [4, 5, 6, 7, 8]


def test_detected_events_are_cut_and_their_samples_shifted(source, tmp_path, path):
    with NWBHDF5IO(shutil.copy(source, tmp_path / "events.nwb"), "a") as io:
        nwb = io.read()
        lfp = nwb.processing["ecephys"]["LFP"]["lfp"]
        events = {"detection_method": "", "source_idx": [200, 300], "times": [2.25, 3.25]}
        nwb.add_analysis(EventDetection(source_electricalseries=lfp, **events))
        io.write(nwb)
    save_part(io.source, path, between=(1.25, 4))
    with h5py.File(path) as file:
        assert file["analysis/EventDetection/source_idx"][:].tolist() == [100, 200]
    save_part(io.source, path, between=(1, 3), overwrite=True)
    with h5py.File(path) as file:
        events = file["analysis/EventDetection"]
        assert (events["source_idx"][:].tolist(), events["times"][:].tolist()) == ([125], [2.25])


def test_what_would_be_wrong_is_refused(edited, path):
    edited["acquisition/lzf"].attrs["region"] = edited["acquisition/clock/data"].regionref[2:4]
    edited["units/spike_times_index"][3] = 0
    source = closed(edited)
    for arguments, message in (
        ({"rows": {"units": [2, 3, 4]}, "skip": "*/lzf"}, "offsets decrease"),
        ({"rows": {"analysis/aligned/inner": [0]}, "skip": "*/lzf"}, "is a category"),
        ({"between": (1, 2), "skip": "units"}, "region"),
    ):
        with pytest.raises(ValueError, match=message):
            save_part(source, path, **arguments)
    assert not path.exists()


def test_no_empty_group_that_the_schema_forbids_or_lacks_is_left(source, path):
    with pytest.warns(UserWarning, match="processing/ecephys/LFP: it needs"):
        save_part(source, path, skip=[LFP, "stimulus", "analysis/aligned/inner"])
    with h5py.File(path) as file:
        assert ("LFP" in file["processing/ecephys"], "stimulus/templates" in file) == (False, True)
    with NWBHDF5IO(path) as io:
        assert not io.read().analysis
    assert complaints(path) == set()


def test_faulty_objects_can_be_left_out(edited, path):
    edited["general/subject/age"] = 90
    edited["units/spike_times"].attrs["namespace"] = "ndx-absent"
    with pytest.warns(UserWarning, match="general/subject/age: "):
        save_part(closed(edited), path, errors="skip")
    with NWBHDF5IO(path) as io:
        nwb = io.read()
        assert (nwb.subject.age, set(nwb.units.colnames)) == (None, {"electrodes", "waveforms"})


def test_by_url_only_the_part_is_fetched(tmp_path, path, serve):
    nwb, rng = tables.new_file(), np.random.default_rng(0)
    for i in range(30):
        nwb.add_acquisition(series(f"s{i}", rng.random(1000), rate=1.0))
    large = H5DataIO(rng.random(2_000_000), chunks=(10_000,), compression="gzip")
    nwb.add_acquisition(series("large", large, rate=1e4))
    source = tables.save(nwb, tmp_path / "source.nwb")
    for between in ((10, 19.99995), (10.5, 20)):
        server = serve(source)
        save_part(server.url, path, between=between, overwrite=True)
        check_saved(source, path, between=between)
        assert server.nbytes < source.stat().st_size / 4
        assert server.requests < 40


def test_ids_that_two_tables_share_are_not_cut_for_one(edited, path):
    edited.move("analysis/aligned/inner", "analysis/inner")
    edited.move("analysis/aligned", "analysis/other")
    edited["analysis/other"].attrs["neurodata_type"] = "DynamicTable"
    del edited["analysis/inner/id"]
    edited["analysis/inner/id"] = h5py.SoftLink("/analysis/other/id")
    with pytest.raises(ValueError, match="must be cut alike"):
        save_part(closed(edited), path, rows={"analysis/other": [2, 1, 0]})


def test_a_shallow_copy_is_saved_whole(edited, tmp_path, path):
    del edited["general/subject"]  # which pynwb cannot read through a link
    source = closed(edited)
    with NWBHDF5IO(source) as old, NWBHDF5IO(tmp_path / "c.nwb", "w", manager=old.manager) as new:
        new.write(old.read().copy())
    save_part(tmp_path / "c.nwb", path, only="processing/ecephys")
    with NWBHDF5IO(path) as io:
        nwb = io.read()
        assert nwb.processing["ecephys"]["LFP"]["lfp"].electrodes.table is nwb.electrodes


def test_rare_forms_of_storage(tmp_path, path):
    nwb, source, raw = tables.new_file(), tmp_path / "source.nwb", tmp_path / "raw.h5"
    nwb.add_acquisition(series("still", np.arange(5), rate=1.0))
    with NWBHDF5IO(file=h5py.File(source, "w", libver="latest"), mode="w") as io:
        io.write(nwb)
    with h5py.File(raw, "w") as file:
        file["x"] = [1, 2]
    with h5py.File(source, "r+", libver="latest") as file:
        still = file["acquisition/still"]
        still["starting_time"].attrs["rate"] = 0.0
        still.attrs["large"] = np.arange(10_000)
        still.create_dataset("text", (3,), "S3", chunks=(1,), fillvalue=b"n/a")
        want = still["text"][:]
        layout = h5py.VirtualLayout((2,), "i8")
        layout[:] = h5py.VirtualSource("raw.h5", "x", (2,))
        still.create_virtual_dataset("virtual", layout)
    with pytest.raises(ValueError, match="a file that it links to"):
        save_part(source, raw, overwrite=True)
    save_part(source, path, between=(1, 2))
    with h5py.File(path) as file:
        still = file["acquisition/still"]
        assert (len(still["data"]), len(still.attrs["large"])) == (5, 10_000)
        assert_same(still["text"][:], want)
