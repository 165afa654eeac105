"""A schema is loaded once, and no file gets another's."""

import json
import shutil
import warnings
from functools import partial
from unittest import mock

import h5py
import pytest
from hdmf.backends.hdf5 import HDF5IO
from pynwb import NWBHDF5IO, TimeSeries
from pynwb.io.base import TimeSeriesMap

from fastnwb import FastNWBHDF5IO, configure
from tests.support import opening, tables
from tests.support.opened import outcome
from tests.support.process import run_python

pytestmark = pytest.mark.slow


def with_extension(session, path, field, parent="NWBDataInterface"):
    """The session, with one object of a type that has one attribute."""
    attribute = {"name": field, "dtype": "text", "doc": "d"}
    kind = {"neurodata_type_def": "Note", "neurodata_type_inc": parent, "doc": "d"}
    schema = [{"namespace": "core"}, {"source": "notes"}]
    namespace = {"name": "ndx-notes", "version": "1.0", "doc": "d", "schema": schema}
    with h5py.File(shutil.copy(session, path), "r+") as file:
        version = file.create_group("specifications/ndx-notes/1.0")
        version["namespace"] = json.dumps({"namespaces": [namespace]})
        version["notes"] = json.dumps({"groups": [kind | {"attributes": [attribute]}]})
        marks = {"namespace": "ndx-notes", "neurodata_type": "Note", "object_id": "1", field: "x"}
        file.create_group("acquisition/note").attrs.update(marks)
    return path


def test_extensions_of_one_name_and_version_are_kept_apart(session, tmp_path):
    paths = {name: with_extension(session, tmp_path / name, name) for name in ("colour", "taste")}
    for name, path in [*paths.items()] * 2:
        assert outcome(partial(FastNWBHDF5IO, path)) == outcome(partial(NWBHDF5IO, path))
        with FastNWBHDF5IO(path) as io:
            assert io.read().acquisition["note"].fields == {name: "x"}


def test_a_schema_is_loaded_once(session, tmp_path):
    first, second = (with_extension(session, tmp_path / name, "once") for name in "ab")
    with mock.patch.object(HDF5IO, "load_namespaces", wraps=HDF5IO.load_namespaces) as spy:
        with FastNWBHDF5IO(first) as one:
            kind = type(one.read().acquisition["note"])
        with FastNWBHDF5IO(second) as other:
            assert type(other.read().acquisition["note"]) is kind
    assert spy.call_count == 1


@pytest.mark.parametrize("oddity", ["newer core", "conflict", "unknown parent", "no source"])
def test_each_opening_warns_and_fails_as_stock_does(session, path, oddity):
    parent = {"conflict": "ElectrodeGroup", "unknown parent": "None"}.get(oddity, "NWBContainer")
    with h5py.File(with_extension(session, path, "device", parent), "r+") as file:
        (version,) = file["specifications/core"].values()
        if oddity == "newer core":
            description = json.loads(version.pop("namespace")[()])
            description["namespaces"][0]["version"] = "99.0.0"
            version["namespace"] = json.dumps(description)
        elif oddity == "no source":
            del file["specifications/ndx-notes/1.0/notes"]
    result, warned = want = outcome(partial(NWBHDF5IO, path))
    assert warned or isinstance(result[0], type) or tables.OLD_HDMF
    for _ in range(2):
        assert outcome(partial(FastNWBHDF5IO, path)) == want
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", module="hdmf|pynwb")
        assert outcome(partial(FastNWBHDF5IO, path)) == want
    assert not caught


@pytest.mark.parametrize("when", ["before", "after"])
def test_what_is_done_to_one_type_map_stays_in_it(session, when):
    class Doubling(TimeSeriesMap):
        @TimeSeriesMap.constructor_arg("rate")
        def rate(self, builder, manager):
            return 2.0 if "starting_time" in builder else None

    def rate(io):
        return io.read().acquisition["s9"].rate

    with FastNWBHDF5IO(session) as io:
        if when == "before":
            io.manager.type_map.register_map(TimeSeries, Doubling)
            assert rate(io) == 2
        else:
            mapper = io.manager.type_map.get_map(io.read().acquisition["s9"])
            mapper.unmap(mapper.get_carg_spec("rate"))
    with FastNWBHDF5IO(session) as io:
        assert rate(io) == 1


def test_what_is_registered_later_takes_effect(session, path):
    run_python(
        """
        import pynwb
        from pynwb.io.base import TimeSeriesMap
        from pynwb.spec import NWBGroupSpec, NWBNamespaceBuilder

        def read():
            with fastnwb.FastNWBHDF5IO(path) as io:
                return io.read().acquisition

        assert read()["s9"].rate == 1 and read()["note"].colour == "x"

        @pynwb.register_map(pynwb.TimeSeries)
        class Described(TimeSeriesMap):
            @TimeSeriesMap.constructor_arg("description")
            def description(self, builder, manager):
                return "mapped"

        assert read()["s9"].description == read()["s9"].description == "mapped"

        builder = NWBNamespaceBuilder("doc", "ndx-notes", version="1.0", author="a", contact="a")
        builder.include_namespace("core")
        kind = NWBGroupSpec("doc", neurodata_type_def="Note", neurodata_type_inc="NWBDataInterface")
        builder.add_spec("notes.yaml", kind)
        builder.export("notes.namespace.yaml", outdir=folder)
        pynwb.load_namespaces(f"{folder}/notes.namespace.yaml")
        assert not hasattr(read()["note"], "colour")

        @pynwb.register_class("Note", "ndx-notes")
        class Note(pynwb.core.NWBDataInterface):
            pass

        assert type(read()["note"]) is Note
        """,
        path=with_extension(session, path, "colour"),
        folder=path.parent,
    )


def test_without_fast_open_nothing_is_shared(session, path):
    with_extension(session, path, "apart")
    with configure(fast_open=False), opening.without_cached_docval_checks() as quick:
        with FastNWBHDF5IO(path) as one, FastNWBHDF5IO(path) as two:
            notes = [io.read(only="acquisition/note").acquisition["note"] for io in (one, two)]
            specs = [
                io.manager.namespace_catalog.get_spec("ndx-notes", "Note") for io in (one, two)
            ]
    assert type(notes[0]) is not type(notes[1])
    assert specs[0] is not specs[1]
    assert not quick.called
