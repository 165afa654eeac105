"""The techniques and their self-checks. What changes anything is for a process of its own."""

from pkgutil import resolve_name

import hdmf
import pynwb

from fastnwb._command.versions import all_techniques, report
from fastnwb._patching import technique
from fastnwb._patching.technique import TESTED_RELEASES, Technique, taking_turn
from fastnwb._plugin.patches import PATCHES
from fastnwb._storage.hdf5.dataset import FastDataset

__all__ = ["FastDataset", "all_techniques", "report", "taking_turn"]


def patched_methods():
    """Each function that stands in for a method of hdmf or pynwb, and that method."""
    return [(patch.function, resolve_name(patch.method)) for patch in PATCHES.patches]


def pose_as_unknown_release():
    hdmf.__version__ = "99.0.0"


def trust_installed_release():
    """Whichever that is, so that the tests also pass on a release that has just come out."""
    technique.TESTED_RELEASES = ((hdmf.__version__, pynwb.__version__),)


def watch_probes():
    """Return a list, which gets each technique whose probe is run from now on."""
    probed, compare = [], Technique._compare_both_ways
    Technique._compare_both_ways = lambda self, probe: probed.append(self) or compare(self, probe)
    return probed


if __name__ == "__main__":  # for .ci/run
    for pair in TESTED_RELEASES:
        print(*pair)
