"""The probes pass on the installed release, and a process runs them only on an untested one."""

import h5py
import pytest

from tests.support.process import run_python

WATCH = """
        import hdmf, pandas, pynwb
        from tests.support.techniques import all_techniques, pose_as_unknown_release, report
        from tests.support.techniques import trust_installed_release, watch_probes

        trust_installed_release()
        probed = watch_probes()
"""


def states_in(report):
    rows = (line.split("  ", 1) for line in report.splitlines() if "  " in line)
    return {name: text.strip() for name, text in rows}


def test_every_probe_passes_on_the_installed_release():
    """This stands in for the self-checks of every process on a tested release."""
    done = run_python(
        f"""{WATCH}
        pose_as_unknown_release()
        techniques = all_techniques()
        warnings.simplefilter("error")
        assert all(technique.is_on() for technique in techniques)
        assert set(probed) == {{t for t in techniques if not t.name.startswith("patches of")}}
        print(report())
        """
    )
    assert "has probed each technique" in done.stdout
    assert states_in(done.stdout)["VectorIndex.get"] == "on"


def test_a_tested_release_is_fast_without_a_probe(session):
    done = run_python(
        f"""{WATCH}
        import runpy

        units = fastnwb.FastNWBHDF5IO.read_nwb(path).units
        assert units[["spike_times"]].shape == (1, 1)  # a key that stock lacks
        assert not probed
        sys.argv[1:] = ["--versions"]
        with pytest.raises(SystemExit, match="0"):
            runpy.run_module("fastnwb", run_name="__main__")
        assert all("Zarr" in technique.name for technique in probed)
        """,
        path=session,
    )
    states = states_in(done.stdout)
    assert states["h5py"].startswith(h5py.__version__)
    assert states["builders"] == states["shared schemas"] == states["VectorIndex.get"] == "on"
    assert "does not probe them" in done.stdout
    assert "off" not in done.stdout


@pytest.mark.parametrize(
    "change",
    [
        "hdmf.__version__ += '+local'",
        "hdmf.__version__ += '.post1'",
        "pynwb.__version__ += '.dev3+g1a2b3c'",
        "del pynwb.__version__",
        "pandas.__version__ = '10.0.0'",
    ],
)
def test_any_other_build_is_probed_and_fast(session, change):
    run_python(
        f"""{WATCH}
        {change}
        units = fastnwb.FastNWBHDF5IO.read_nwb(path).units
        assert units[["spike_times"]].shape == (1, 1)
        assert {{"builders", "DynamicTable.get"}} <= {{t.name for t in probed if t.is_on()}}
        """,
        path=session,
    )


def test_a_method_that_a_program_has_replaced_is_probed_on_a_tested_release(session):
    run_python(
        f"""{WATCH}
        from tests.patching.changes import regions_as_frames_get_a_new_index

        regions_as_frames_get_a_new_index()
        region = fastnwb.FastNWBHDF5IO.read_nwb(path).units["electrodes"].target
        with pytest.warns(RuntimeWarning, match="DynamicTableRegion.to_dataframe") as caught:
            assert "id" in region.to_dataframe().columns
        assert caught[0].filename == "<string>"
        """,
        path=session,
    )
