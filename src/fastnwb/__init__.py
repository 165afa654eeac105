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

from fastnwb._analysis.between import read_between
from fastnwb._analysis.binning import bin_spikes
from fastnwb._analysis.explain import explain
from fastnwb._analysis.ragged import Ragged, read_ragged
from fastnwb._analysis.spikes import read_spikes
from fastnwb._analysis.windows import read_windows
from fastnwb._common.counting import ReadCount, ReadCounts, count_reads
from fastnwb._common.settings import configure
from fastnwb._engine.arrays.protocols import Explanation
from fastnwb._pickles import provide_earlier_modules as _provide_earlier_modules
from fastnwb._plugin.io import FastHDF5IO, FastNWBHDF5IO
from fastnwb._plugin.switch import disable, enable, is_enabled
from fastnwb._saving.save_part import save_part
from fastnwb._surveys.contents import read_contents
from fastnwb._surveys.joined_table import read_table
from fastnwb._surveys.sessions import read_sessions
from fastnwb._workers import pickling as _pickling
from fastnwb._workers.dask_array import to_dask

_provide_earlier_modules()
_pickling.register()

__version__ = "0.3.0"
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
