"""With the quick checks in place, docval gives what it gives without them."""

import warnings
from unittest import mock

import numpy as np
import pytest
from hdmf.utils import AllowPositional, docval, get_docval
from hypothesis import given
from hypothesis import strategies as st

from tests.support.opening import cached_docval_checks

ARGUMENTS = [
    {"name": "a", "type": (int, "array_data"), "doc": ""},
    {"name": "b", "type": "array_data", "shape": (None, 2), "default": None, "doc": ""},
    {"name": "c", "type": str, "enum": ["x", "y"], "default": "x", "doc": ""},
    {"name": "d", "type": list, "default": [], "doc": ""},
    {"name": "e", "type": int, "default": "of the wrong type", "doc": ""},
]
VALUES = [1, True, None, "x", "z", [], [[1, 2]], [1], np.ones((3, 2)), np.ones(3), np.uint8(1)]
VALUES += [mock.NonCallableMock(spec=int)]
OPTIONS = [{}, {"allow_extra": True}, {"enforce_type": False}]
OPTIONS += [{"allow_positional": choice} for choice in AllowPositional]


def function_of(arguments, **options):
    return docval(*map(dict, arguments), is_method=False, **options)(lambda **kwargs: kwargs)


def result_of(function, args, kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = [(name, repr(value)) for name, value in function(*args, **kwargs).items()]
        except (SyntaxError, TypeError, ValueError) as error:
            result = repr(error)
    return result, [str(warning.message) for warning in caught]


def valid(name):
    return {"a": [1, [1]], "b": [None, np.ones((3, 2))], "c": ["x"], "d": [[]]}.get(name, [1])


def calls(names):
    def value(name):
        return st.sampled_from(valid(name) * 8 + VALUES)

    positional = st.integers(0, 2).flatmap(lambda n: st.tuples(*map(value, [*names, "a"][:n])))
    return st.tuples(positional, st.fixed_dictionaries({}, optional={n: value(n) for n in names}))


@given(st.data(), st.integers(1, 5), st.sampled_from(OPTIONS))
@pytest.mark.slow
def test_any_sequence_of_calls(data, count, options):
    function = function_of(ARGUMENTS[:count], **options)
    names = [*"abcde"[:count], *data.draw(st.sampled_from(["", "", "f"]))]
    made = data.draw(st.lists(calls(names), min_size=10, max_size=20)) * 2
    want = [result_of(function, *call) for call in made]
    with cached_docval_checks():
        assert [result_of(function, *call) for call in made] == want


def test_a_default_is_copied_for_each_call():
    function = function_of(ARGUMENTS[:4:3])
    with cached_docval_checks():
        for _ in range(3):
            values = function(1)
            assert not values["d"]
            values["d"].append(1)


def test_a_check_that_is_edited_between_openings_takes_effect():
    function = function_of(ARGUMENTS[:1])
    with cached_docval_checks():
        function(1), function(1)
    get_docval(function)[0]["type"] = str
    with cached_docval_checks(), pytest.raises(TypeError, match="incorrect type for 'a'"):
        function(1)


def test_an_accepted_shape_does_not_let_another_of_as_many_axes_through():
    function = function_of(ARGUMENTS[:2])
    want = result_of(function, (1,), {"b": np.ones((3, 5))})
    assert "incorrect shape" in want[0]
    with cached_docval_checks():
        function(1, b=np.ones((3, 2)))
        assert result_of(function, (1,), {"b": np.ones((3, 5))}) == want
