"""Write text of a fixed length as it is.

HDF5's conversion would end it with a zero, even where that costs its last letter.
"""

from typing import Any

import numpy as np
from h5py import h5t


def has_fixed_text(dtype: np.dtype[Any]) -> bool:
    fields = (dtype.base[name] for name in dtype.base.names or ())
    return dtype.base.kind == "S" or any(map(has_fixed_text, fields))


def exact_type(dtype: np.dtype[Any], stored: h5t.TypeID) -> h5t.TypeID:
    """The type in memory for values of a dtype, with which none of their text is converted."""
    if not has_fixed_text(dtype):
        return h5t.py_create(dtype)
    if isinstance(stored, h5t.TypeArrayID):
        return h5t.array_create(exact_type(dtype.base, stored.get_super()), stored.get_array_dims())
    if dtype.fields is None:
        return stored
    compound = h5t.create(h5t.COMPOUND, dtype.itemsize)
    for name, (field, offset, *_) in dtype.fields.items():
        member = stored.get_member_type(stored.get_member_index(name.encode()))
        compound.insert(name.encode(), offset, exact_type(field, member))
    return compound
