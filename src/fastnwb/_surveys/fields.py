"""The plain fields of a session and its subject, from a file's datasets or from its containers."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import Any

import pynwb
from dateutil.parser import parse as parse_any_date
from h5py import h5g
from hdmf.container import Container

from fastnwb._surveys.members import Members, decoded

SUBJECT = "subject."
# For each of pynwb's names: the dataset, and its attribute if that holds the value.
PLACES: dict[str, tuple[str, str | None]] = {
    **{
        name: (name, None)
        for name in (
            "identifier", "session_description", "session_start_time",
            "timestamps_reference_time", "file_create_date",
        )
    },
    **{
        name: (f"general/{name}", None)
        for name in (
            "session_id", "experimenter", "experiment_description", "institution", "lab",
            "keywords", "related_publications", "protocol", "notes", "data_collection",
            "pharmacology", "slices", "surgery", "virus", "source_script", "was_generated_by",
        )
    },
    "source_script_file_name": ("general/source_script", "file_name"),
    "stimulus_notes": ("general/stimulus", None),
    **{
        SUBJECT + name: (f"general/subject/{name}", None)
        for name in (
            "subject_id", "species", "strain", "genotype", "sex", "date_of_birth", "weight",
            "description", "age",
        )
    },
    "subject.age__reference": ("general/subject/age", "reference"),
}  # fmt: skip
DATES = ("session_start_time", "timestamps_reference_time", "subject.date_of_birth")
# Early schemas had one text where there is now a list.
LISTS = ("experimenter", "related_publications", "file_create_date")
PATTERNS = ("*", "general/*", "general/subject/*")


def built_fields(nwb: Container, names: Collection[str]) -> dict[str, object]:
    def field(name: str) -> object:
        owner = nwb.fields.get("subject") if name.startswith(SUBJECT) else nwb
        return _plain(getattr(owner, name.removeprefix(SUBJECT), None))

    return {name: field(name) for name in names}


def stored_fields(members: Members, names: Collection[str]) -> dict[str, object]:
    present = {"": set(members.names_in(members.root))}

    def has(path: str) -> bool:
        # HDF5 is slow to say that there is no such thing.
        group, _, name = path.rpartition("/")
        if group not in present:
            member = members.at(members.root, group) if has(group) else None
            is_group = member is not None and isinstance(member.handle, h5g.GroupID)
            present[group] = set(members.names_in(member.handle) if member and is_group else ())
        return name in present[group]

    def field(name: str) -> object:
        path, attribute = PLACES[name]
        member = members.at(members.root, path) if has(path) else None
        if member is None:
            return None
        if attribute is not None:
            return members.attributes(member).get(attribute)
        return _as_in_pynwb(name, members.scalar_or_array(member))

    fields = {name: field(name) for name in names}
    if fields.get("timestamps_reference_time", ...) is None:
        fields["timestamps_reference_time"] = field("session_start_time")
    if fields.get("subject.age__reference", ...) is None and has("general/subject"):
        # From this version of the schema on, it has a default.
        version = re.findall(r"\d+", pynwb.get_nwbfile_version(members.file.file)[0])
        fields["subject.age__reference"] = "birth" if [*map(int, version)] >= [2, 6] else None
    return fields


def _as_in_pynwb(name: str, stored: object) -> object:
    value = _plain(stored)
    if name in LISTS and isinstance(value, str):
        value = (value,)
    if name == "file_create_date" and isinstance(value, tuple):
        return tuple(map(_date, value))
    if name == "subject.weight" and isinstance(value, float):
        return f"{value} kg"
    return _date(value) if name in DATES and isinstance(value, str) else value


def _plain(value: Any) -> object:
    value = value[:].tolist() if getattr(value, "shape", ()) else value
    return tuple(map(_plain, value)) if isinstance(value, (list, tuple)) else decoded(value)


def _date(text: str) -> datetime:
    """Without a zone it is in the local one, as in pynwb."""
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        date = parse_any_date(text)
    return date if date.tzinfo else date.astimezone()
