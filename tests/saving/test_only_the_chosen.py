"""A part has what was chosen and what that needs, and nothing of what was skipped."""

import ast
import warnings

import h5py
import numpy as np
import pytest
from hdmf.common import EnumData
from pynwb import NWBHDF5IO, NWBFile, TimeSeries
from pynwb.file import Subject

from fastnwb import save_part
from tests.saving.conftest import series
from tests.support import tables
from tests.support.saved import complaints


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    nwb = tables.new_file()
    module = nwb.create_processing_module("behavior", "")
    face = series("patient_face", np.full(3, b"FACE"), timestamps=[0.0, 1.0, 2.5])
    module.add(face)
    nwb.add_acquisition(series("speed", [1.0, 2.0, 3.0], timestamps=face))
    nwb.add_acquisition(series("again", face, rate=1.0))
    for number in range(2):
        sweep = series(f"sweep{number}", np.arange(100.0), rate=10.0)
        nwb.add_acquisition(sweep)
        nwb.add_epoch(0.0 + number, 5.0, timeseries=[sweep])
    nwb.add_invalid_time_interval(start_time=1.5, stop_time=2.5)
    nwb.add_trial_column("patient_reply", "")
    nwb.add_trial_column("drug", "", col_cls=EnumData)
    for drug in ("ASPIRIN", "SALINE", "CAFFEINE"):
        nwb.add_trial(start_time=0.0, stop_time=1.0, patient_reply="MY NAME", drug=drug)
    return tables.save(nwb, tmp_path_factory.mktemp("chosen") / "session.nwb")


def series_in(path):
    with NWBHDF5IO(path) as io:
        return {found.name for found in io.read().all_children() if isinstance(found, TimeSeries)}


def test_only_the_series_of_kept_rows_come_along_with_a_warning(session, path):
    with pytest.warns(UserWarning, match="acquisition/sweep1: 800 bytes") as caught:
        save_part(session, path, only="epochs", rows={"epochs": [1]})
    assert (len(caught), series_in(path)) == (1, {"sweep1"})
    skip = ast.literal_eval(str(caught[0].message).partition("skip=")[2])
    with pytest.warns(UserWarning, match="also left out"):
        save_part(session, path, only="epochs", rows={"epochs": [1]}, skip=skip, overwrite=True)
    assert (series_in(path), complaints(path)) == (set(), set())


@pytest.mark.parametrize("skip", [None, "processing", "*face"])
def test_shared_timestamps_come_without_their_owner(session, path, skip):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        save_part(session, path, only="acquisition/speed", skip=skip, between=(1, 3))
    with NWBHDF5IO(path) as io:
        nwb = io.read()
        assert nwb.acquisition["speed"].timestamps[:].tolist() == [1, 2.5]
        assert (list(nwb.processing), len(nwb.invalid_times)) == ([], 1)
    assert b"FACE" not in path.read_bytes()


def test_invalid_times_can_be_skipped(session, path):
    save_part(session, path, only="trials", skip="intervals/invalid_times")
    with h5py.File(path) as file:
        assert list(file["intervals"]) == ["trials"]


def test_a_pattern_takes_columns_and_shared_data_too(session, path):
    with pytest.warns(UserWarning, match="acquisition/again"):
        save_part(session, path, skip="*patient*")
    assert series_in(path) == {"speed", "sweep0", "sweep1"}
    assert not [secret for secret in (b"FACE", b"MY NAME") if secret in path.read_bytes()]


@pytest.mark.parametrize("rows", [[2, 1, 2], []])
def test_the_labels_of_dropped_rows_go(session, path, rows):
    save_part(session, path, only="trials", rows={"trials": rows})
    with NWBHDF5IO(path) as io:
        drugs = io.read().trials["drug"]
        assert [drugs[row] for row in range(len(rows))] == [
            ["", "SALINE", "CAFFEINE"][r] for r in rows
        ]
    assert b"ASPIRIN" not in path.read_bytes()


@pytest.mark.parametrize("name", ["drug_elements", "labels"])
def test_the_labels_of_a_skipped_column_go(session, tmp_path, path, name):
    save_part(session, edited := tmp_path / "edited.nwb", only="trials")
    with h5py.File(edited, "a") as file:
        file["intervals/trials"].move("drug_elements", name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        save_part(edited, path, skip="intervals/trials/drug")
    assert b"SALINE" not in path.read_bytes()


@pytest.mark.skipif(not hasattr(NWBFile, "get_external_resources"), reason="this pynwb has no HERD")
@pytest.mark.parametrize("skip", ["general/subject", "general/subject/strain"])
def test_ontology_terms_of_what_is_not_saved_go(tmp_path, path, skip):
    nwb = tables.new_file()
    nwb.subject = Subject(subject_id="m1", strain="KNOCKOUT")
    nwb.add_trial_column("area", "")
    terms = nwb.get_external_resources()
    entity = {"entity_id": "LAB:KNOCKOUT", "entity_uri": "u"}
    terms.add_ref(container=nwb.subject, attribute="strain", key="KNOCKOUT", **entity)
    for area in ("CORTEX", "THALAMUS"):
        nwb.add_trial(start_time=0.0, stop_time=1.0, area=area)
        terms.add_ref(container=nwb.trials["area"], key=area, entity_id=f"A:{area}", entity_uri="u")
    save_part(tables.save(nwb, tmp_path / "s.nwb"), path, skip=skip, rows={"trials": [1]})
    assert not [word for word in (b"KNOCKOUT", b"CORTEX") if word in path.read_bytes()]
    with NWBHDF5IO(path) as io:
        nwb = io.read()
        found = nwb.get_external_resources().to_dataframe()
        columns = ["file_object_id", "object_id", "key", "entity_id"]
        ids = [nwb.object_id, nwb.trials["area"].object_id]
        assert found[columns].to_numpy().tolist() == [[*ids, "THALAMUS", "A:THALAMUS"]]
