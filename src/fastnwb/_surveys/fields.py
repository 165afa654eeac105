"""The plain fields of a session and its subject, from a file's datasets or from its containers.

Reading them from datasets restates pynwb's ``NWBFileMap`` and ``SubjectMap``.
"""

import re
import time
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

from dateutil.parser import parse as parse_any_date
from dateutil.tz import tzlocal
from h5py import h5g

from fastnwb._common.user_warnings import warn_user
from fastnwb._storage.hdf5.stored_objects import StoredObject, text_of

if TYPE_CHECKING:
    from pynwb import NWBFile

SUBJECT_PREFIX = "subject."
ROOT_FIELDS = (
    "identifier", "session_description", "session_start_time", "timestamps_reference_time",
    "file_create_date",
)  # fmt: skip
GENERAL_FIELDS = (
    "session_id", "experimenter", "experiment_description", "institution", "lab", "keywords",
    "related_publications", "protocol", "notes", "data_collection", "pharmacology", "slices",
    "surgery", "virus", "source_script", "was_generated_by",
)  # fmt: skip
SUBJECT_FIELDS = (
    "subject_id", "species", "strain", "genotype", "sex", "date_of_birth", "weight", "description",
    "age",
)  # fmt: skip
# For each of pynwb's names: the path of the dataset, and its attribute if that holds the value.
FIELDS: dict[str, tuple[str, str | None]] = {
    **{name: (name, None) for name in ROOT_FIELDS},
    **{name: (f"general/{name}", None) for name in GENERAL_FIELDS},
    "source_script_file_name": ("general/source_script", "file_name"),
    "stimulus_notes": ("general/stimulus", None),
    **{SUBJECT_PREFIX + name: (f"general/subject/{name}", None) for name in SUBJECT_FIELDS},
    "subject.age__reference": ("general/subject/age", "reference"),
}
DATE_FIELDS = (
    "session_start_time", "timestamps_reference_time", "file_create_date", "subject.date_of_birth",
)  # fmt: skip
LIST_FIELDS = (
    "experimenter", "related_publications", "file_create_date", "keywords", "was_generated_by",
)  # fmt: skip
# The paths to fetch ahead from a URL, for the fields.
FIELD_PATTERNS = ("*", "general/*", "general/subject/*")
# From this version of the schema on, an age is counted from birth unless the file says otherwise.
AGE_FROM_BIRTH_VERSION = [2, 6]


class NeedsPynwb(Exception):
    """The file has something unusual here, and only pynwb can tell what it means."""


class NeedsWholeFile(NeedsPynwb):
    """pynwb has to build the whole file, since the meaning depends on objects elsewhere in it."""


def check_one_name(item: StoredObject) -> None:
    """Refuse an object with several hard links, as hdmf names it after the first it meets."""
    if h5g.get_objinfo(item.open()).nlink > 1:
        raise NeedsWholeFile


def field_from_containers(nwb: "NWBFile", name: str) -> object:
    """One field of the session as pynwb has it, with a tuple for a list and None if missing."""
    owner = nwb.fields.get("subject") if name.startswith(SUBJECT_PREFIX) else nwb
    return _plain(getattr(owner, name.removeprefix(SUBJECT_PREFIX), None))


class FieldReader:
    """Reads the fields of a session straight from the datasets of an HDF5 file."""

    def __init__(self, root: StoredObject) -> None:
        self._root = root
        # The groups that were looked at, by path, or None for one that the file lacks.
        self._groups: dict[str, StoredObject | None] = {}

    def field(self, name: str) -> object:
        """What `field_from_containers` would give. Raises `NeedsPynwb` for an unusual file."""
        value = self._stored_value(name)
        if value is None:
            return self._default(name)
        if name in LIST_FIELDS and not isinstance(value, tuple):  # as in early schemas
            value = (value,)
        if name in DATE_FIELDS:
            return _parse_dates(name, value)
        if name == "subject.weight" and isinstance(value, float):
            return f"{value} kg"
        return None if name == "subject.age__reference" and value == "unspecified" else value

    def _default(self, name: str) -> object:
        """The value that pynwb gives a field that the file lacks."""
        if name == "timestamps_reference_time":
            return self.field("session_start_time")
        if name == "subject.age__reference" and self._group("general/subject"):
            version = text_of(self._root.attributes(), "nwb_version") or ""
            numbers = [int(number) for number in re.findall(r"\d+", version)]
            return "birth" if numbers >= AGE_FROM_BIRTH_VERSION else None
        return None

    def _stored_value(self, name: str) -> object:
        """The value of a field as it is stored, or None if the file lacks it."""
        path, attribute = FIELDS[name]
        dataset = self._member(path)
        if dataset is None or not dataset.is_dataset:
            return None
        check_one_name(dataset)
        if attribute is not None:
            value = _plain(dataset.attributes().get(attribute))
        else:
            value = self._read(dataset)
        if name in LIST_FIELDS or not isinstance(value, tuple):
            return value
        # MatNWB and Igor store a scalar as an array of one element.
        if len(value) != 1 or isinstance(value[0], tuple):
            raise NeedsPynwb
        return value[0]

    def _read(self, dataset: StoredObject) -> object:
        """All that a dataset holds, with tuples for arrays and text for bytes."""
        dtype, shape = dataset.describe()
        if dtype is None or shape is None:
            raise NeedsPynwb
        return _plain(dataset.array() if shape else dataset.single_value())

    def _member(self, path: str) -> StoredObject | None:
        """The object at a path without a leading slash, or None if the file has none there."""
        parent, _, name = path.rpartition("/")
        group = self._group(parent)
        # HDF5 lists a group more quickly than it says that several names are absent.
        return group.at(name) if group and name in group.links() else None

    def _group(self, path: str) -> StoredObject | None:
        """The group at a path, if there is one. The root's path is ""."""
        if path not in self._groups:
            group = self._member(path) if path else self._root
            if group and path:
                check_one_name(group)
            # An extension's type of file or of subject may have its own defaults and dates.
            namespace = text_of(group.attributes(), "namespace") if group else None
            if group and (group.is_external or namespace not in (None, "core")):
                raise NeedsPynwb
            self._groups[path] = None if group is None or group.is_dataset else group
        return self._groups[path]


def _plain(value: object) -> object:
    """The value with tuples for arrays, text for bytes, and fixed offsets for time zones."""
    if getattr(value, "shape", ()):
        value = list(value[:])  # type: ignore[index]
    if isinstance(value, (list, tuple)):
        return tuple(map(_plain, value))
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):  # such bytes stay, as pynwb leaves them in a list
            return value.decode()
    return _with_fixed_offset(value) if isinstance(value, datetime) else value


def _parse_dates(name: str, value: Any) -> object:
    """A date, or a tuple of them, as pynwb parses them."""
    if isinstance(value, tuple):
        return tuple(_parse_dates(name, item) for item in value)
    try:
        date = parse_any_date(value)  # as text, a number would pass for a day of this month
    except (TypeError, ValueError, OverflowError):
        try:
            date = datetime.fromisoformat(value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"its {name} is {value!r}, which is not a date") from error
    if date.tzinfo is None:
        # pynwb's words, so that a filter for its warning also takes this one.
        warn_user("Date is missing timezone information. Updating to local timezone.")
        date = date.replace(tzinfo=tzlocal())
    return _with_fixed_offset(date)


def _with_fixed_offset(date: datetime) -> datetime:
    """The same instant. pandas is slow with dateutil's local zone, and fails on early dates."""
    try:
        offset = date.utcoffset()
    except (OverflowError, OSError, ValueError):  # too early for the system's rules of summer time
        offset = timedelta(seconds=-time.timezone)
    return date if offset is None else date.replace(tzinfo=timezone(offset))
