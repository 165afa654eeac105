"""The techniques and their self-checks. What changes anything is for a process of its own."""

import hdmf
import pynwb

from fastnwb._command.versions import all_techniques, report
from fastnwb._patching import technique
from fastnwb._patching.technique import TESTED_RELEASES, Technique, taking_turn

__all__ = ["all_techniques", "report", "taking_turn"]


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
