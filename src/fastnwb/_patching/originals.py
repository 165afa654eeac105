"""Types for the first parameter of a patch: the method of hdmf or pynwb that it replaces."""

from typing import Any, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)  # the class that has the method


class Method(Protocol[T_contra, P, R_co]):
    """Any method whose patch only passes the arguments on."""

    def __call__(self, instance: T_contra, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class DocvalMethod(Protocol[T_contra, R_co]):
    """A method under hdmf's ``docval``, which takes any arguments and checks them when called."""

    def __call__(self, instance: T_contra, /, *args: Any, **kwargs: Any) -> R_co: ...


class ColumnGet(Protocol[T_contra]):
    """``VectorData.get``, or a subclass's that takes the same."""

    def __call__(self, column: T_contra, /, key: object, **kwargs: Any) -> Any: ...
