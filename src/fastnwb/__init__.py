"""Open and read NWB files sooner, with the results that pynwb gives by itself.

Use `FastNWBHDF5IO` in place of ``NWBHDF5IO``, or call `enable` once above existing code.
Importing fastnwb does not change pynwb or hdmf. The names in ``__all__`` are all the public ones,
and modules whose names start with an underscore may change.

Examples
--------
All examples read the file that ``python -m fastnwb --save-demo session.nwb`` writes.

>>> import fastnwb
>>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
...     nwb = io.read()
...     samples = nwb.acquisition["lfp"].data[[150_000, 5, 6]]
>>> samples.shape
(3, 16)
"""

import importlib as _importlib
import typing as _typing

from fastnwb._common import locks as _locks  # noqa: F401  # which notes the process, before a fork
from fastnwb._pickles import provide_earlier_modules as _provide_earlier_modules

__version__ = "0.4.0"
__all__ = [
    "Explanation",
    "FastHDF5IO",
    "FastNWBHDF5IO",
    "Ragged",
    "ReadCount",
    "ReadCounts",
    "bin_spikes",
    "configure",
    "count_reads",
    "disable",
    "enable",
    "explain",
    "is_enabled",
    "read_between",
    "read_contents",
    "read_ragged",
    "read_sessions",
    "read_spikes",
    "read_table",
    "read_windows",
    "save_part",
    "to_dask",
]

# pynwb, hdmf and pandas take longer to import than many jobs take to run. So a name's module is
# imported when the name is first used. Editors and type checkers read the imports below instead.
_MODULES = {
    "Explanation": "_engine.arrays.protocols",
    "FastHDF5IO": "_plugin.io",
    "FastNWBHDF5IO": "_plugin.io",
    "Ragged": "_analysis.ragged",
    "ReadCount": "_common.counting",
    "ReadCounts": "_common.counting",
    "bin_spikes": "_analysis.binning",
    "configure": "_common.settings",
    "count_reads": "_common.counting",
    "disable": "_plugin.switch",
    "enable": "_plugin.switch",
    "explain": "_analysis.explain",
    "is_enabled": "_plugin.switch",
    "read_between": "_analysis.between",
    "read_contents": "_surveys.contents",
    "read_ragged": "_analysis.ragged",
    "read_sessions": "_surveys.sessions",
    "read_spikes": "_analysis.spikes",
    "read_table": "_surveys.joined_table",
    "read_windows": "_analysis.windows",
    "save_part": "_saving.save_part",
    "to_dask": "_workers.dask_array",
}

if _typing.TYPE_CHECKING:
    from fastnwb._analysis.between import read_between
    from fastnwb._analysis.binning import bin_spikes
    from fastnwb._analysis.explain import explain
    from fastnwb._analysis.ragged import Ragged, read_ragged
    from fastnwb._analysis.spikes import read_spikes
    from fastnwb._analysis.windows import read_windows
    from fastnwb._common.counting import ReadCount, ReadCounts, count_reads
    from fastnwb._common.settings import configure
    from fastnwb._engine.arrays.protocols import Explanation
    from fastnwb._plugin.io import FastHDF5IO, FastNWBHDF5IO
    from fastnwb._plugin.switch import disable, enable, is_enabled
    from fastnwb._saving.save_part import save_part
    from fastnwb._surveys.contents import read_contents
    from fastnwb._surveys.joined_table import read_table
    from fastnwb._surveys.sessions import read_sessions
    from fastnwb._workers.dask_array import to_dask
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'fastnwb' has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(f"fastnwb.{_MODULES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("_"))]


_provide_earlier_modules()
