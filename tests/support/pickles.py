"""Pickles that earlier releases wrote, and the names that a new one holds.

These are the output of 0.2.0 in protocol 0 (NumPy 1.23), but for the file's location and version.
"""

import pickle
import re

DATASET = (
    b"cfastnwb._places.reopening\nreopen_dataset\np0\n(ccopy_reg\n_reconstructor\np1\n"
    b"(cfastnwb._identity\nFileIdentity\np2\nc__builtin__\nobject\np3\nNtp4\nRp5\n(dp6\n"
    b"Vlocation\np7\nV%s\np8\nsVversion\np9\n(I%d\nL%dL\ntp10\nsVnonce\np11\nV\np12\n"
    b"sVstorage_options\np13\n(dp14\nsbV/x\np15\ntp16\nRp17\n."
)
TEXT_DATASET = (
    b"chdmf.utils\nStrDataset\np0\n(cfastnwb._places.reopening\nreopen_dataset\np1\n"
    b"(ccopy_reg\n_reconstructor\np2\n(cfastnwb._identity\nFileIdentity\np3\nc__builtin__\n"
    b"object\np4\nNtp5\nRp6\n(dp7\nVlocation\np8\nV%s\np9\nsVversion\np10\n(I%d\nL%dL\ntp11\n"
    b"sVnonce\np12\nV\np13\nsVstorage_options\np14\n(dp15\nsbV/text\np16\ntp17\nRp18\nVutf-8\n"
    b"p19\nVstrict\np20\ntp21\nRp22\n."
)
# All that is fastnwb's in the pickle of a Dask array. The rest depends on the release of Dask.
DASK_SOURCE = (
    b"ccopy_reg\n_reconstructor\np0\n(cfastnwb._dask.array\nPortableDataset\np1\nc__builtin__\n"
    b"object\np2\nNtp3\nRp4\n(dp5\nVidentity\np6\ng0\n(cfastnwb._identity\nFileIdentity\np7\ng2\n"
    b"Ntp8\nRp9\n(dp10\nVlocation\np11\nV%s\np12\nsVversion\np13\n(I%d\nL%dL\ntp14\nsVnonce\n"
    b"p15\nV\np16\nsVstorage_options\np17\n(dp18\nsbsVname\np19\nV/x\np20\nsVshape\np21\n(I6\n"
    b"I2\ntp22\nsVdtype\np23\ncnumpy\ndtype\np24\n(Vi8\np25\nI00\nI01\ntp26\nRp27\n(I3\nV<\np28\n"
    b"NNNI-1\nI-1\nI0\ntp29\nbsVmade_in\np30\n(Vhost\np31\nI31082\ntp32\nsb."
)
RAGGED = (
    b"ccopy_reg\n_reconstructor\np0\n(cfastnwb._analysis.ragged\nRagged\np1\nc__builtin__\n"
    b"object\np2\nNtp3\nRp4\n(dp5\nVvalues\np6\ncnumpy.core.multiarray\n_reconstruct\np7\n"
    b"(cnumpy\nndarray\np8\n(I0\ntp9\nc_codecs\nencode\np10\n(Vb\np11\nVlatin1\np12\ntp13\nRp14\n"
    b"tp15\nRp16\n(I1\n(I3\ntp17\ncnumpy\ndtype\np18\n(Vi2\np19\nI00\nI01\ntp20\nRp21\n(I3\nV<\n"
    b"p22\nNNNI-1\nI-1\nI0\ntp23\nbI00\ng10\n(V\x01\\u0000\x02\\u0000\x03\\u0000\np24\ng12\ntp25\n"
    b"Rp26\ntp27\nbsVoffsets\np28\n(g7\n(g8\n(I0\ntp29\ng14\ntp30\nRp31\n(I1\n(I3\ntp32\ng18\n"
    b"(Vi8\np33\nI00\nI01\ntp34\nRp35\n(I3\ng22\nNNNI-1\nI-1\nI0\ntp36\nbI00\ng10\n"
    b"(V\\u0000\\u0000\\u0000\\u0000\\u0000\\u0000\\u0000\\u0000"
    b"\x02\\u0000\\u0000\\u0000\\u0000\\u0000\\u0000\\u0000"
    b"\x03\\u0000\\u0000\\u0000\\u0000\\u0000\\u0000\\u0000\np37\ng12\ntp38\nRp39\ntp40\nbtp41\nsb."
)
# The one name in which the pickles of 0.3.0 differ.
DATASET_OF_0_3 = DATASET.replace(b"_places.reopening", b"_reopening.pickling")

RESTORE = b"fastnwb._pickles\nrestore"


def own_names(value):
    """The functions and classes of fastnwb that the pickle of a value names."""
    return re.findall(rb"fastnwb\.\S+\n\w+", pickle.dumps(value, protocol=0))
