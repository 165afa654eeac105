"""Fast reads of NWB files, with the results of stock pynwb."""

from fastnwb._counting import count_reads
from fastnwb._explain import explain
from fastnwb._plugin.io import FastHDF5IO, FastNWBHDF5IO
from fastnwb._plugin.switch import disable, enable, is_enabled
from fastnwb._settings import configure

__version__ = "0.1.0"
__all__ = [
    "FastHDF5IO",
    "FastNWBHDF5IO",
    "configure",
    "count_reads",
    "disable",
    "enable",
    "explain",
    "is_enabled",
]
