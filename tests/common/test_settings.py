"""configure."""

import pytest

import fastnwb


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"threads": 0}, ValueError), ({"cache_bytes": -1}, ValueError),
        ({"max_gap_bytes": -1}, ValueError), ({"threads": 1.5}, TypeError),
        ({"direct": "no"}, TypeError), ({"cache_bytes": True}, TypeError),
        ({"speed": 1}, TypeError),
    ],
)  # fmt: skip
def test_bad_settings_change_nothing(settings, error):
    before = repr(fastnwb.configure())
    with pytest.raises(error, match=next(iter(settings))):
        fastnwb.configure(**{"max_gap_bytes": 5, **settings})
    assert repr(fastnwb.configure()) == before


def test_a_with_block_restores_only_what_it_set():
    with fastnwb.configure(threads=5):
        fastnwb.configure(cache_bytes=7)
    assert "threads=2, cache_bytes=7" in repr(fastnwb.configure())
