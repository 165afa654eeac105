"""Pauses of the garbage collector do not keep it off, and respect the program's settings."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.opening import collection_paused

pytestmark = pytest.mark.slow


class Cycle:
    def __init__(self):
        self.parts = [self, *([] for _ in range(5000))]


@pytest.mark.parametrize("enabled", [True, False])
def test_old_garbage_is_freed_unless_the_program_forbids_it(enabled):
    def make():
        with collection_paused():
            return Cycle()  # which survives into the oldest generation

    threshold = gc.get_threshold()
    try:
        with collection_paused(), ThreadPoolExecutor(1) as pool:
            if not enabled:
                gc.disable()
            made = [weakref.ref(pool.submit(make).result()) for _ in range(100)]
            assert (made[0]() is None) == enabled
        assert (gc.isenabled(), gc.get_threshold()) == (enabled, threshold)
    finally:
        gc.enable()


@pytest.fixture
def threshold():
    """The collector's thresholds, which are restored after the test."""
    saved = gc.get_threshold()
    yield saved
    gc.set_threshold(*saved)


def test_nothing_is_collected_during_a_pause():
    with collection_paused():
        first = weakref.ref(Cycle())
        for _ in range(10):
            Cycle()
        assert first() is not None


def test_a_threshold_that_was_saved_during_a_pause_is_repaired_by_the_next(threshold):
    with collection_paused():
        saved = gc.get_threshold()
        gc.set_threshold(50_000)
    with collection_paused():
        pass
    assert gc.get_threshold()[0] == 50_000
    gc.set_threshold(*saved)
    with collection_paused():
        pass
    assert gc.get_threshold() == threshold


@pytest.mark.parametrize("own", [0, 5, 20_000_000, 2**31 - 1])
def test_the_programs_own_threshold_stays(threshold, own):
    with collection_paused():
        gc.set_threshold(own)
    assert gc.get_threshold() == (own, *threshold[1:])
    with collection_paused():
        pass
    assert gc.get_threshold() == (own, *threshold[1:])
