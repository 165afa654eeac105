"""Pauses of the garbage collector that overlap do not keep it off."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastnwb._gc_pause import collection_paused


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
