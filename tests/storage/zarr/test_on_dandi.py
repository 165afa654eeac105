"""Stores on a mock of DANDI, whose storage lists nothing."""

import pickle

import pytest

import fastnwb
from tests.support import loopback
from tests.support.archive import KEY, Archive
from tests.support.checks import assert_same
from tests.support.process import run_python

pytest.importorskip("dandi")

WRITE_WITH_EXTENSION = """
import os
import pynwb
from pynwb.spec import NWBGroupSpec, NWBNamespaceBuilder
from tests.support import stores, tables

os.chdir(folder)
schema = NWBNamespaceBuilder("d", "ndx-mine", version="0.1.0")
schema.include_namespace("core")
mine = NWBGroupSpec("d", neurodata_type_def="Mine", neurodata_type_inc="LabMetaData")
schema.add_spec("types.yaml", mine)
schema.export("mine.yaml")
pynwb.load_namespaces("mine.yaml")
for name in ("consolidated", "plain"):
    nwb = tables.new_file()
    nwb.add_lab_meta_data(pynwb.get_class("Mine", "ndx-mine")(name="mine"))
    nwb.add_trial(start_time=1.0, stop_time=2.0)
    with stores.writer(f"{name}.nwb.zarr") as io:
        io.write(nwb, consolidate_metadata=name == "consolidated")
"""


@pytest.fixture
def archive(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("DANDI_API_KEY", KEY)
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    with loopback.guarded():
        archive = Archive()
        yield archive
        archive.stop()


@pytest.mark.slow
def test_stores_read_as_their_local_copies_with_their_extensions(archive, tmp_path):
    run_python(WRITE_WITH_EXTENSION, folder=tmp_path)
    local = sorted(tmp_path.glob("*.zarr"))
    archive.add("000001", {store.name: store for store in local})
    for survey in (fastnwb.read_contents, fastnwb.read_sessions):
        got, want = survey(f"{archive.root}/api/dandisets/000001"), survey(local)
        assert len(want)
        assert_same(got.reset_index(drop=True), want.reset_index(drop=True))


def test_a_found_key_is_in_no_pickle(archive, store, monkeypatch):
    from dandi import consts

    instance = consts.DandiInstance("dandi", archive.root, f"{archive.root}/api")
    monkeypatch.setitem(consts.known_instances, "dandi", instance)
    archive.add("000001", {"a.nwb.zarr": store}, embargoed=True)
    nwb = fastnwb.FastNWBHDF5IO.read_nwb("dandi://dandi/000001/a.nwb.zarr")
    data = nwb.acquisition["lfp"].data
    pickled = pickle.dumps(data)
    assert b"hunter2" not in pickled
    assert_same(pickle.loads(pickled)[:5], data[:5])
    assert nwb.container_source == "dandi://dandi/000001/a.nwb.zarr"
    assert not [target for target, login in archive.storage.seen if login]
