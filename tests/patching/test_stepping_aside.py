"""Whatever hdmf and pynwb do differently, the results are stock's, and only what must is slower."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import h5py
import hdmf
import pytest
from pynwb import NWBHDF5IO

from tests.patching.changes import CHANGES
from tests.support.process import PRELUDE, run_python

BEFORE_IMPORT = ("docval_is_gone", "regions_are_no_longer_frames")
READS = [
    lambda nwb: nwb.units.to_dataframe(),
    lambda nwb: nwb.units[[0]],
    lambda nwb: nwb.units["electrodes"][:],
    lambda nwb: nwb.units.get_unit_spike_times(0, (0.5, 0.7)),
    lambda nwb: nwb.epochs.timeseries[:],
    lambda nwb: nwb.electrodes["group"][:],
    lambda nwb: list(nwb.electrodes["group"].data),
    lambda nwb: nwb.electrodes["location"][1],
    lambda nwb: nwb.analysis["aligned"][[1]],
    lambda nwb: nwb.analysis["aligned"].get_category("inner")["x"][:],
]


def check_change(name, path):
    """Runs in a process of its own, in which fastnwb has not yet read anything."""
    from tests.support.opened import outcome

    hdmf.__version__ = "99.0.0"
    expected = CHANGES[name]()
    from tests.support.checks import assert_same

    def results(kind):
        with kind(path, "r") as io, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            nwb = io.read()
            values = [read(nwb) for read in READS]
        return values, sorted({str(w.message) for w in caught if w.category is UserWarning})

    want = outcome(partial(NWBHDF5IO, path, "r")), results(NWBHDF5IO)
    assert not isinstance(want[0][0][0], type), want[0]

    import fastnwb
    from tests.support.techniques import all_techniques, report

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            nwb = fastnwb.FastNWBHDF5IO.read_nwb(path)
            for read in READS:
                read(nwb)
            off = [t for t in all_techniques() if not t.is_on()]
    assert sorted(t.name for t in off) == sorted(expected), [(t.name, t.cause) for t in off]
    ours = [str(w.message) for w in caught if w.category is RuntimeWarning]
    assert len(ours) == len(off)
    for technique in off:
        (message,) = (m for m in ours if f"'{technique.name}'" in m)
        assert "is slower now" in message
        assert technique.cause in message
        assert f"off: {technique.cause}" in report()
    for kind, switch in ((fastnwb.FastNWBHDF5IO, nullcontext), (NWBHDF5IO, fastnwb.enable)):
        with switch():
            assert outcome(partial(kind, path, "r")) == want[0]
            assert_same(results(kind), want[1])
    if "patches of hdmf and pynwb" not in expected:
        with fastnwb.count_reads() as reads:
            part = fastnwb.FastNWBHDF5IO.read_nwb(path, only="units")
            assert fastnwb.read_spikes(part.units, [0.6], [1.0])[0][0].tolist() == [0.7]
        assert "/units/spike_times" in reads
        assert not part.acquisition
        frame = fastnwb.read_table(path, "units", columns=["spike_times", "electrodes.location"])
        assert [list(cell) for cell in frame.iloc[0]] == [[0.5, 0.7], ["CA1"]]


@pytest.mark.slow
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_of_hdmf_gives_stocks_results(session, name):
    code = "from tests.patching.test_stepping_aside import check_change; check_change(name, path)"
    # The others are made after fastnwb is imported, which spares each test that import.
    run_python(code, prelude="" if name in BEFORE_IMPORT else PRELUDE, name=name, path=session)


@pytest.mark.slow
def test_checks_run_once_among_threads_and_leave_no_trace(session):
    code = "from tests.patching.test_stepping_aside import check_threads; check_threads(path)"
    run_python(code, path=session)


def check_threads(path):
    import fastnwb
    from tests.support.techniques import pose_as_unknown_release, watch_probes

    pose_as_unknown_release()
    checked = watch_probes()
    start = threading.Barrier(4)

    def read_names(_):
        start.wait()
        with fastnwb.FastNWBHDF5IO(path) as io:
            return io.read().units[["spike_times"]].shape  # a key that stock lacks

    before = warnings.filters[:], warnings.showwarning, warnings.warn
    with fastnwb.count_reads() as reads, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_names, range(4))) == [(1, 1)] * 4
    assert len(checked) == len(set(checked)) >= 4
    assert all(technique.verdict for technique in checked)
    assert (warnings.filters, warnings.showwarning, warnings.warn) == before
    assert hdmf.spec.namespace.warn is warnings.warn
    assert not [name for name in reads if name[1:].isdigit()]
    assert not h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)


def test_a_thread_that_holds_h5pys_lock_does_not_wait_for_a_check(session):
    run_python(
        """
        from tests.support.techniques import taking_turn

        def read(*_):
            with fastnwb.FastNWBHDF5IO(path) as io:
                counts.append(len(io.read().units.to_dataframe()))
            return True

        counts = []
        with taking_turn(), h5py.File(path) as file:
            thread = threading.Thread(target=file.visit, args=[read], daemon=True)
            thread.start()
            thread.join(60)
        assert counts == [1]
        """,
        path=session,
    )


@pytest.mark.slow
def test_a_job_runs_only_the_probes_that_it_needs(session):
    run_python(
        """
        from tests.support.techniques import pose_as_unknown_release, watch_probes

        pose_as_unknown_release()
        probed = watch_probes()
        units = fastnwb.FastNWBHDF5IO.read_nwb(path).units
        names = {t.name for t in probed if "_get_type_map" not in t.name}
        assert names == {"builders", "docval cache", "shared schemas"}, names
        probed.clear()
        units["spike_times"][0]
        assert {t.name for t in probed} == {"Data.get", "VectorIndex.get"}
        units.to_dataframe(exclude=set(units.colnames) - {"spike_times"})
        assert [t.name for t in probed[2:]] == ["DynamicTable.to_dataframe"]
        """,
        path=session,
    )


def test_checks_ignore_the_users_term_sets(session):
    run_python(
        """
        from hdmf.container import AbstractContainer
        from tests.support.techniques import pose_as_unknown_release

        pose_as_unknown_release()
        units = fastnwb.FastNWBHDF5IO.read_nwb(path).units
        configure = AbstractContainer._field_config

        def refuse(self, arg_name, val, type_map):
            assert not type_map.namespace_catalog.namespaces
            return configure(self, arg_name, val, type_map)

        AbstractContainer._field_config = refuse
        warnings.simplefilter("error", RuntimeWarning)
        assert units[["spike_times"]].shape == (1, 1)
        """,
        path=session,
    )
