"""Whole columns of text, and whole series in codecs other than gzip."""

import hdf5plugin  # noqa: F401  # which gives HDF5 the filters
import numpy as np

from benchmarks.cases import Case, Keys
from benchmarks.local import measure
from benchmarks.measure import Options
from benchmarks.report import Table, ms, times

CASES = [
    Case("a million labels", "texts", lambda nwb: nwb.acquisition["events"]["label"][:]),
    Case("a million texts", "texts", lambda nwb: nwb.acquisition["events"]["image"][:]),
    Case("zstd: whole", "lfp_codecs", Keys("zstd", [np.s_[:]])),
    Case("Blosc: whole", "lfp_codecs", Keys("Blosc", [np.s_[:]])),
]


def bulk(options: Options) -> None:
    table = Table("bulk reads", "read", "stock ms", "fastnwb ms", "gain")
    for case in CASES:
        stock, fast = measure(case, options)
        gain = times(stock.seconds / fast.seconds)
        table.row(case.label, ms(stock.seconds), ms(fast.seconds), gain)
