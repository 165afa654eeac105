"""The error for a date that cannot be parsed names the field."""

import shutil
from datetime import datetime, timezone
from unittest import mock

import h5py
import pytest
from pynwb import NWBHDF5IO, NWBFile

import fastnwb
from fastnwb import FastNWBHDF5IO
from tests.opening.conftest import write_session

FIELDS = [
    "session_start_time",
    "timestamps_reference_time",
    "file_create_date",
    "general/subject/date_of_birth",
]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return write_session(tmp_path_factory.mktemp("session") / "session.nwb")


def with_date(session, path, field, text):
    with h5py.File(shutil.copy(session, path), "r+") as file:
        file.pop(field, None)
        file[field] = ["2020-01-01T00:00:00+00:00", text] if field == "file_create_date" else text
    return path


def error_of(kind, path, **options):
    with kind(str(path), "r") as io:
        try:
            io.read(**options)
        except ValueError as error:
            return error
    return None


def assert_named(error, stock, field, text):
    assert type(error) is type(stock)
    assert str(error) == f"its {field} is {text!r}, which is not a date ({stock})"


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.slow
def test_the_field_is_named(session, path, field):
    stock = error_of(NWBHDF5IO, with_date(session, path, field, "pending"))
    errors = [error_of(FastNWBHDF5IO, path), error_of(FastNWBHDF5IO, path, only=[])]
    with fastnwb.enable():
        errors += [error_of(FastNWBHDF5IO, path), error_of(NWBHDF5IO, path)]
    for error in errors:
        assert_named(error, stock, field, "pending")


@pytest.mark.parametrize("text", ["", "50%", "TBD z", "2020-13-01", "Jan 2 2020 10:00 UTC"])
@pytest.mark.slow
def test_whatever_stock_refuses_is_named(session, path, text):
    stock = error_of(NWBHDF5IO, with_date(session, path, FIELDS[1], text))
    if stock is None:
        assert error_of(FastNWBHDF5IO, path) is None
    else:
        assert_named(error_of(FastNWBHDF5IO, path), stock, FIELDS[1], text)


def test_another_error_is_left_alone(session):
    with mock.patch("hdmf.build.BuildManager.construct", side_effect=ValueError("another")):
        assert str(error_of(FastNWBHDF5IO, session)) == "another"


@pytest.mark.parametrize("field", [FIELDS[0], FIELDS[2]])
def test_the_field_of_a_store_is_named(tmp_path, field):
    hdmf_zarr = pytest.importorskip("hdmf_zarr")
    from tests.support import stores

    class Pending(datetime):
        def isoformat(self):
            return "pending"

    dates = {FIELDS[0]: datetime.now(timezone.utc), field: Pending.now(timezone.utc)}
    store = stores.save(NWBFile("", "test", **dates), tmp_path / "test.nwb.zarr")
    stock = error_of(hdmf_zarr.NWBZarrIO, store)
    with fastnwb.enable():
        assert_named(error_of(hdmf_zarr.NWBZarrIO, store), stock, field, "pending")
