"""The attributes in an object header, as h5py gives them."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
from h5py import h5a

from fastnwb._hdf5.metadata.objects import ObjectID, high_level
from fastnwb._hdf5.metadata.parsing import Header, Unsupported, attribute_name
from fastnwb._hdf5.metadata.values import STRING, Address, Form, Memo, Strings, form_of, size_of


class Kind(NamedTuple):
    """What HDF5 has said about attributes of one name, datatype and dataspace."""

    name: str
    form: Form
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    nbytes: int


_kinds: Memo[Kind] = Memo()


def decode_attributes(
    header: Header, opened: Callable[[], ObjectID], strings: Strings
) -> dict[str, object]:
    values: dict[str, object] = {}
    for description, data in header.attributes:
        kind = _kinds.get(description) or _learn(opened(), description, header)
        name, form, dtype, shape, nbytes = kind
        if len(data) < nbytes or name in values:
            raise Unsupported
        if form == "strings" and not shape:
            values[name] = strings.at(data, 0).decode("utf-8", "surrogateescape")
        elif form == "strings":
            texts = (strings.at(data, at) for at in range(0, nbytes, STRING.size))
            decoded = [text.decode("utf-8", "surrogateescape") for text in texts]
            values[name] = np.array(decoded, dtype).reshape(shape)
        elif form == "numbers":
            numbers = np.ndarray(shape, dtype, data)
            values[name] = numbers.copy() if shape else numbers[()]
        elif form == "reference" and not shape:
            values[name] = Address.from_bytes(data[:nbytes], "little")
        else:
            values[name] = high_level(opened()).attrs[name]
    return values if header.in_creation_order else {name: values[name] for name in sorted(values)}


def _learn(handle: ObjectID, description: bytes, header: Header) -> Kind:
    name = attribute_name(description)
    names = [attribute_name(text) for text, _ in header.attributes]
    if names.count(name) != 1 or not name.isascii() or 0 in name:
        raise Unsupported
    try:
        # Listing decodes every description, and the names show that ours are HDF5's too.
        listed: list[bytes] = []
        h5a.iterate(handle, listed.append)
        attribute = h5a.open(handle, name)
        dtype, shape = attribute.dtype, attribute.shape
        form = "other" if shape is None or 0 in shape else form_of(dtype, attribute.get_type())
    except (OSError, RuntimeError, KeyError, TypeError, ValueError):
        raise Unsupported from None
    if sorted(listed) != sorted(names):
        raise Unsupported
    kind = Kind(name.decode(), form, dtype, shape, size_of(form, dtype) * prod(shape or ()))
    _kinds.add(description, kind)
    return kind
