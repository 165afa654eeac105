"""What fastnwb overrides takes all that stock takes, and all that release 0.1.0 took."""

import inspect

import h5py
import numpy as np
import pytest
from hdmf.backends.hdf5 import HDF5IO
from hdmf.utils import get_docval
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import techniques
from tests.support.checks import assert_same

OVERRIDES = [
    (getattr(ours, name), getattr(stock, name), 0)
    for ours, stock in (
        (fastnwb.FastHDF5IO, HDF5IO),
        (fastnwb.FastNWBHDF5IO, NWBHDF5IO),
        (techniques.FastDataset, h5py.Dataset),
    )
    for name, value in vars(ours).items()
    if callable(value) and hasattr(stock, name)
] + [(ours, stock, 1) for ours, stock in techniques.patched_methods()]
RELEASED = {
    "configure": "(*, direct=<unchanged>, max_gap_bytes=<unchanged>, threads=<unchanged>, "
    "cache_bytes=<unchanged>)",
    "count_reads": "()",
    "disable": "()",
    "enable": "()",
    "explain": "(data, key=slice(None, None, None))",
    "is_enabled": "()",
    "read_ragged": "(column, rows=None)",
    "read_spikes": "(units, starts, stops, *, rows=None)",
    "read_windows": "(series, times, before, after, *, channels=None, in_units=False, fill=None)",
    "to_dask": "(data, chunks='auto')",
}


def parameters(function):
    """The names that a caller may give, in order, and those that it must give."""
    if documented := get_docval(function):
        return [a["name"] for a in documented], [
            a["name"] for a in documented if "default" not in a
        ]
    named = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and parameter.name != "self"
    ]
    return [p.name for p in named], [p.name for p in named if p.default is p.empty]


@pytest.mark.parametrize(
    ("ours", "stock", "is_patch"), OVERRIDES, ids=[s.__qualname__ for _, s, _ in OVERRIDES]
)
def test_an_override_takes_what_stock_takes(ours, stock, is_patch):
    names, required = parameters(stock)
    if get_docval(ours):
        assert get_docval(ours)[: len(names)] == get_docval(stock)
        assert parameters(ours)[1] == required
        return
    signature = inspect.signature(ours)
    leading = [None] * (2 if is_patch else "self" in signature.parameters)
    if stock.__name__ == "__reduce_ex__":  # its one parameter has no name
        leading.append(None)
    signature.bind(*leading, *required)
    by_name = signature.bind(*leading, **{name: name for name in names}).arguments
    by_position = signature.bind(*leading, *names).arguments
    for name in set(names) & set(signature.parameters):
        assert by_name[name] == by_position[name] == name
    is_checked = any(hasattr(method, "__docval__") for method in (ours, stock))
    kinds = [{p.kind for p in inspect.signature(f).parameters.values()} for f in (ours, stock)]
    if inspect.Parameter.VAR_KEYWORD in kinds[1] and not is_checked:
        assert inspect.Parameter.VAR_KEYWORD in kinds[0]


def test_methods_under_docval_show_their_own_docstring_and_their_arguments():
    read = fastnwb.FastNWBHDF5IO.read
    assert read.__doc__.startswith("Read the file")
    assert "Args:" not in read.__doc__
    assert (
        str(inspect.signature(read))
        == "(self, skip_version_check=False, only=None, skip=None, errors='raise')"
    )
    assert str(inspect.signature(fastnwb.FastNWBHDF5IO)).startswith("(path=None, mode='r', ")


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_call_keeps_its_parameters(name):
    signature = inspect.signature(getattr(fastnwb, name))
    # Later releases may add keywords, each with a default.
    kept = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name in RELEASED[name] or parameter.default is parameter.empty
    ]
    assert str(inspect.Signature(kept)) == RELEASED[name]


@pytest.mark.parametrize(
    "read",
    [
        lambda nwb, rows: nwb.units[rows],
        lambda nwb, rows: nwb.units[rows, "waveforms"],
        lambda nwb, rows: nwb.units[rows, ["quality"]],
        lambda nwb, rows: nwb.units.id[rows],
        lambda nwb, rows: nwb.units.electrodes[rows],
        lambda nwb, rows: nwb.units.electrodes[rows, "location"],
        lambda nwb, rows: nwb.electrodes["group"][rows],
        lambda nwb, rows: nwb.units.get_unit_spike_times(rows, (5.0, 9.0)),
        lambda nwb, rows: nwb.units.get_unit_spike_times(index=rows, in_interval=[5, 9]),
        lambda nwb, rows: list(nwb.units.get_unit_spike_times(rows)),
        lambda nwb, rows: fastnwb.read_spikes(nwb.units, [5], [9], rows=rows),
    ],
)
def test_an_array_of_rows_works_wherever_a_list_does(session, read):
    for rows in ([7, 2, 2], [3], [1, 4]):
        for dtype in ("i8", "u1"):
            assert_same(read(session, np.array(rows, dtype)), read(session, rows))


@pytest.fixture(scope="module")
def session(demo):
    with fastnwb.FastNWBHDF5IO(demo) as io:
        yield io.read()
