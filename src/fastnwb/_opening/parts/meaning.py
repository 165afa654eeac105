"""Tell the fields that an object can do without from those whose absence would say something."""

import re
from typing import Any

import h5py

from fastnwb._opening.builder_trees import Node, members_of

# Without one of these, values or times would mean something else: raw counts would pass for volts,
# a series would get another clock, and unobserved or invalid times would pass for silence.
MEANINGFUL_NAMES = re.compile(
    r"data|timestamps|starting_time|rate|continuity|external_file|starting_frame"
    r"|indexed_(timeseries|images)|(.*_)?(conversion|offset|scale|unit)"
)
# The same among the members that have a type.
MEANINGFUL_OBJECTS = re.compile(r"obs_intervals(_index)?|invalid_times")
# The defaults of these only say that nothing is known: "no description", or a resolution of -1.
HARMLESS_DEFAULTS = ("description", "comments", "resolution")
# A series has one of two clocks, and its frames in one of two places.
ALTERNATIVES = {
    "timestamps": "starting_time",
    "starting_time": "timestamps",
    "external_file": "data",
}
TEXT_DTYPES = ("text", "utf", "utf8", "utf-8", "ascii", "bytes")


def bears_meaning(name: str, spec: Any, has_default: bool = False) -> bool:
    """Whether leaving a field out would change what the rest of its object means.

    ``spec`` is None if the schema does not name it. ``has_default`` is about the constructor.
    """
    if spec is None:
        return False
    if getattr(spec, "data_type", None) is not None and MEANINGFUL_OBJECTS.fullmatch(name):
        return True
    has_default |= getattr(spec, "default_value", None) is not None
    return bool(MEANINGFUL_NAMES.fullmatch(name)) or (has_default and name not in HARMLESS_DEFAULTS)


def is_unused_alternative(group: Node, name: str) -> bool:
    """Whether a dataset of a series has no elements, while the one that takes its place has."""
    if name not in ALTERNATIVES:
        return False
    members = members_of(group)
    own, other = (dict.get(members.get(key, {}), "data") for key in (name, ALTERNATIVES[name]))
    return _is_empty(own) and other is not None and not _is_empty(other)


def is_empty_text(value: object, spec: Any) -> bool:
    """Whether a value has no elements, where the schema wants one text."""
    wants_text = getattr(spec, "dtype", None) in TEXT_DTYPES and spec.shape is None
    return _is_empty(value) and wants_text and getattr(spec, "data_type", None) is None


def _is_empty(value: object) -> bool:
    return isinstance(value, h5py.Empty) or 0 in (getattr(value, "shape", None) or ())
