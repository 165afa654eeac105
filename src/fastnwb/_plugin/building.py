"""What is in force while hdmf makes the specs, builders and containers of a file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field

import hdmf.common
import pynwb
from hdmf.build import TypeMap
from hdmf.container import AbstractContainer, Container
from pynwb.core import NWBContainer

from fastnwb._common.gc_pause import collection_paused
from fastnwb._opening.docval_cache import cached_docval_checks
from fastnwb._opening.type_maps import ClassNamespaces
from fastnwb._patching.patch import Patch, exists
from fastnwb._patching.signatures import takes
from fastnwb._patching.technique import Technique


@dataclass
class _SetterTypeMaps:
    """The type maps that the setters of fields have asked for during one `building`."""

    # By the method that made them.
    copies: dict[object, tuple[TypeMap, ClassNamespaces]] = field(default_factory=dict)
    last_used: object = None


_kept: ContextVar[_SetterTypeMaps | None] = ContextVar("building", default=None)


def is_building() -> bool:
    return _kept.get() is not None


@contextmanager
def building() -> Iterator[None]:
    """Speed up a ``with`` block in which hdmf makes many specs, builders or containers."""
    # All that is made here stays alive, so collecting would only go over it again and again.
    with collection_paused(), cached_docval_checks():
        for technique in SETTERS:
            technique.is_on()
        with _keeping_type_maps():
            yield


@contextmanager
def _keeping_type_maps() -> Iterator[None]:
    token = _kept.set(_kept.get() or _SetterTypeMaps())
    try:
        yield
    finally:
        _kept.reset(token)


def container_get_type_map(
    original: Callable[[AbstractContainer], TypeMap], container: AbstractContainer
) -> TypeMap:
    """Copy the registered type map once for each `building`. Old releases do for each field.

    A setter only looks whether term sets are configured, for which later releases make no copy.
    """
    kept = _kept.get()
    if kept is None:
        return original(container)
    if original not in kept.copies:
        type_map = original(container)
        kept.copies[original] = type_map, ClassNamespaces(type_map)
    type_map, class_namespaces = kept.copies[original]
    if kept.last_used is not original:
        class_namespaces.restore()
        kept.last_used = original
    return type_map


def _setter_technique(method: str, kind: type[Container]) -> Technique:
    """The technique that installs `container_get_type_map` for containers of this kind."""

    def get_type_maps() -> object:
        containers = [kind(name="one"), kind(name="other")]
        with _keeping_type_maps():
            type_maps = [container._get_type_map() for container in containers]
        return [(t.namespace_catalog.namespaces, t.type_config.config) for t in type_maps]

    patch = Patch(method, container_get_type_map)
    technique: Technique = Technique(
        method.partition(":")[2],
        "Opening files is slower now",
        probe=lambda: nullcontext({"the type map of a setter": get_type_maps}),
        prepare=lambda: patch.install(condition=lambda _: technique.is_on(may_check=False)),
    )
    return technique


# None for the releases whose ``get_type_map`` can do without a copy, as their setters do.
SETTERS = [
    _setter_technique(method, kind)
    for package, method, kind in (
        (hdmf.common, "hdmf.container:AbstractContainer._get_type_map", Container),
        (pynwb, "pynwb.core:NWBMixin._get_type_map", NWBContainer),
    )
    if exists(method) and not takes(package.get_type_map, "copy")
]
