"""read_contents on stores."""

import pytest
import zarr
from hdmf_zarr import NWBZarrIO

from fastnwb import read_table
from tests.support import contents, stores, tables
from tests.support.command import main
from tests.support.contents import listed


def without_sizes(rows):
    """The formats store text in different dtypes."""
    return {path: row | {"dtype": None, "nbytes": None} for path, row in rows.items()}


def test_the_listing_is_stocks(store):
    with NWBZarrIO(str(store), "r") as io:
        assert listed(store) == contents.of_stock(io)


def test_a_store_is_listed_as_its_hdf5_file(path, tmp_path):
    want = listed(tables.save(contents.varied_file(), path))
    got = listed(stores.save(contents.varied_file(), tmp_path / "varied.nwb.zarr"))
    assert list(got) == list(want)
    assert without_sizes(got) == without_sizes(want)
    assert got["acquisition/linked"] == want["acquisition/linked"]


def test_a_store_by_url(store):
    with stores.FolderServer(store.parent) as server:
        assert listed(f"{server.root}/{store.name}") == listed(store)


def test_a_type_that_pynwb_lacks(store, own_store):
    unknown = {"namespace": "ndx-absent", "neurodata_type": "Mine"}
    zarr.open_group(str(own_store), mode="r+", path="acquisition/lfp").attrs.update(unknown)
    zarr.consolidate_metadata(str(own_store))
    want = listed(store)
    want["acquisition/lfp"] |= {"namespace": "ndx-absent", "type": "Mine"}
    assert listed(own_store) == want


def test_the_paths_that_came_close(store):
    with pytest.warns(UserWarning, match="came close: 'intervals/trials'"):
        read_table(store, "trails")


def test_the_times_of_a_store_are_those_of_its_hdf5_file(path, tmp_path, capsys):
    want = listed(tables.save(contents.stamped_file(6, 50), path), times=True)
    store = stores.save(contents.stamped_file(6, 50), tmp_path / "stamped.nwb.zarr")
    assert want["acquisition/shares"]["stop_time"] == 49
    with stores.FolderServer(tmp_path) as server:
        assert (
            listed(store, times=True) == listed(f"{server.root}/{store.name}", times=True) == want
        )
    assert main(["--list", str(path), str(store)]) == 0
    of_file, of_store = (
        tree.splitlines()[1:] for tree in capsys.readouterr().out.split("\n\n")[:2]
    )
    assert of_store == of_file
