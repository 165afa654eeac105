"""The plain fields of a session and its subject, from a file's datasets or from its containers.

Reading them from datasets restates pynwb's ``NWBFileMap`` and ``SubjectMap``.
"""

import re
import time
import warnings
from datetime import datetime, timedelta, timezone

from dateutil.parser import parse as parse_any_date
from dateutil.tz import tzlocal
from pynwb import NWBFile

from fastnwb._surveys.hdf5_objects import HDF5Object, HDF5Objects, NeedsPynwb, decoded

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


def field_from_containers(nwb: NWBFile, name: str) -> object:
    """One field of the session as pynwb has it, with a tuple for a list and None if missing."""
    owner = nwb.fields.get("subject") if name.startswith(SUBJECT_PREFIX) else nwb
    return _plain(getattr(owner, name.removeprefix(SUBJECT_PREFIX), None))


class FieldReader:
    """Reads the fields of a session straight from the datasets of an HDF5 file."""

    def __init__(self, objects: HDF5Objects) -> None:
        self._objects = objects
        # The links in each group that was looked at. HDF5 is slow to say that a name is absent.
        self._links_in: dict[str, dict[str, int | None]] = {}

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
        if name == "subject.age__reference" and self._exists("general/subject"):
            version = str(self._objects.attributes(self._objects.root)["nwb_version"])
            numbers = [int(number) for number in re.findall(r"\d+", version)]
            return "birth" if numbers >= AGE_FROM_BIRTH_VERSION else None
        return None

    def _stored_value(self, name: str) -> object:
        """The value of a field as it is stored, or None if the file lacks it."""
        path, attribute = FIELDS[name]
        dataset = self._objects.open(self._objects.root, path) if self._exists(path) else None
        if dataset is None or not dataset.is_dataset:
            return None
        dataset.check_one_name()
        parent, _, stored_name = path.rpartition("/")
        if self._links_in[parent][stored_name] is None:
            raise NeedsPynwb  # hdmf keeps one of the links whose targets have the same name
        if attribute is not None:
            value = _plain(self._objects.attributes(dataset).get(attribute))
        else:
            value = self._read(dataset)
        if name in LIST_FIELDS or not isinstance(value, tuple):
            return value
        # MatNWB and Igor store a scalar as an array of one element.
        if len(value) != 1 or isinstance(value[0], tuple):
            raise NeedsPynwb
        return value[0]

    def _read(self, dataset: HDF5Object) -> object:
        """All that a dataset holds, with tuples for arrays and text for bytes."""
        shape = self._objects.description(dataset).shape
        if shape is None:
            raise NeedsPynwb
        return _plain(self._objects.array(dataset)) if shape else self._objects.scalar(dataset)

    def _exists(self, path: str) -> bool:
        """Whether the file has a link at this path, which has no leading slash."""
        parent, _, name = path.rpartition("/")
        if parent not in self._links_in:
            self._links_in[parent] = self._list_group(parent)
        return name in self._links_in[parent]

    def _list_group(self, path: str) -> dict[str, int | None]:
        """The links in a group, and none if there is no such group. The root's path is ""."""
        group = self._objects.root
        if path:
            found = self._objects.group(group, path) if self._exists(path) else None
            if found is None:
                return {}
            group = found
            group.check_one_name()
        if group.address is None:
            raise NeedsPynwb
        # An extension's type of file or of subject may have its own defaults and dates.
        if str(self._objects.attributes(group).get("namespace", "core")) != "core":
            raise NeedsPynwb
        return self._objects.links(group)


def _plain(value: object) -> object:
    """The value with tuples for arrays, text for bytes, and fixed offsets for time zones."""
    if getattr(value, "shape", ()):
        value = list(value[:])  # type: ignore[index]
    if isinstance(value, (list, tuple)):
        return tuple(map(_plain, value))
    return _with_fixed_offset(value) if isinstance(value, datetime) else decoded(value)


def _parse_dates(name: str, value: object) -> object:
    """A date, or a tuple of them, as pynwb parses them."""
    if isinstance(value, tuple):
        return tuple(_parse_dates(name, item) for item in value)
    try:
        date = parse_any_date(str(value))
    except (ValueError, OverflowError):
        try:
            date = datetime.fromisoformat(str(value))
        except ValueError as error:
            raise ValueError(f"its {name} is {value!r}, which is not a date") from error
    if date.tzinfo is None:
        # pynwb's words, so that a filter for its warning also takes this one.
        message = "Date is missing timezone information. Updating to local timezone."
        warnings.warn(message, stacklevel=1)
        date = date.replace(tzinfo=tzlocal())
    return _with_fixed_offset(date)


def _with_fixed_offset(date: datetime) -> datetime:
    """The same instant. pandas is slow with dateutil's local zone, and fails on early dates."""
    try:
        offset = date.utcoffset()
    except (OverflowError, OSError, ValueError):  # too early for the system's rules of summer time
        offset = timedelta(seconds=-time.timezone)
    return date if offset is None else date.replace(tzinfo=timezone(offset))
