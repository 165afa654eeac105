"""Types for the first parameter of a patch: the method of hdmf or pynwb that it replaces.

A patch that only passes its arguments on uses `P` and `R`. The protocols are for the signatures
that ``Callable`` cannot spell. Their parameters have hdmf's names, as callers may use keywords.
"""

from typing import Any, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)  # the class that has the method


class DocvalMethod(Protocol[T_contra, R_co]):
    """A method under hdmf's ``docval``, which takes any arguments and checks them when called."""

    def __call__(self, instance: T_contra, /, *args: Any, **kwargs: Any) -> R_co: ...


class ColumnGet(Protocol[T_contra]):
    def __call__(self, column: T_contra, /, key: object, **kwargs: Any) -> Any: ...


class IndexGet(Protocol[T_contra]):
    def __call__(self, column: T_contra, /, arg: object, **kwargs: Any) -> Any: ...


class EnumGet(Protocol[T_contra]):
    def __call__(self, column: T_contra, /, arg: object, *args: bool, **kwargs: Any) -> Any: ...


class RegionGet(Protocol[T_contra]):
    def __call__(
        self, region: T_contra, /, arg: object, index: bool = ..., df: bool = ..., **kwargs: Any
    ) -> Any: ...


class TableGet(Protocol[T_contra]):
    def __call__(
        self, table: T_contra, /, key: object, default: object = ..., df: bool = ...,
        index: bool = ..., **kwargs: Any,
    ) -> Any: ...  # fmt: skip


class AlignedGet(Protocol[T_contra]):
    def __call__(self, table: T_contra, /, item: object, **kwargs: Any) -> Any: ...


class RegionToFrame(Protocol[T_contra, R_co]):
    def __call__(self, region: T_contra, /, **kwargs: Any) -> R_co: ...
