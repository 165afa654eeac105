"""Copy attributes with their exact types, and point references at the objects of the new file."""

from collections.abc import Callable
from typing import Any, TypeAlias

import h5py
import numpy as np
from h5py import h5a, h5s

from fastnwb._opening.pruning import LISTS_OF_COLUMNS
from fastnwb._saving.places import Place
from fastnwb._selection.axes import Array

# Takes a reference of the source, and returns the one to the same object in the new file.
Redirect: TypeAlias = Callable[[h5py.Reference], h5py.Reference]


def copy_attributes(place: Place, target: h5py.HLObject, redirect: Redirect) -> None:
    for name in place.stored.attrs:
        source = h5a.open(place.stored.id, name.encode() if isinstance(name, str) else name)
        space, stored_type = source.get_space(), source.get_type().copy()
        if source.shape is None:  # it has a type and no value
            h5a.create(target.id, source.name, stored_type, space)
            continue
        # Anything but objects is moved as bytes, so that no conversion can alter it.
        has_objects = source.dtype.hasobject
        dtype = source.dtype if has_objects else np.dtype(f"V{stored_type.get_size()}")
        memory_type = None if has_objects else stored_type
        values = np.zeros(source.shape, dtype)
        if values.size:
            source.read(values, memory_type)
        if name in LISTS_OF_COLUMNS and place.is_shortened and values.ndim == 1:
            values = values[_is_still_listed(place, name)]
            space = h5s.create_simple(values.shape)
        copy = h5a.create(target.id, source.name, stored_type, space)
        if values.size:
            copy.write(redirected(values, redirect), memory_type)


def _is_still_listed(table: Place, attribute: str) -> Array:
    """Which of the columns that a table lists the read has kept."""
    assert table.builder is not None
    kept = np.ravel(table.builder.attributes.get(attribute, [])).tolist()
    return np.array([name in kept for name in table.stored.attrs[attribute].tolist()], bool)


def redirected(values: Array, redirect: Redirect) -> Array:
    """Replace the references in an array, in place and at any depth."""
    for name in values.dtype.names or ():
        redirected(values[name], redirect)
    if values.dtype.kind == "O" and h5py.check_string_dtype(values.dtype) is None:
        cell: Any
        for position, cell in np.ndenumerate(values):
            if isinstance(cell, np.ndarray):
                redirected(cell, redirect)
            elif isinstance(cell, h5py.Reference) and cell:
                values[position] = redirect(cell)
    return values
