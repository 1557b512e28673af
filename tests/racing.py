"""Runs threads against each other."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def while_reading(read, write, readers=3):
    """Runs `write` once while other threads repeat `read`."""
    done, started = threading.Event(), threading.Barrier(readers + 1)

    def repeat():
        started.wait()
        while not done.is_set():
            read()

    with ThreadPoolExecutor(readers) as pool:
        futures = [pool.submit(repeat) for _ in range(readers)]
        started.wait()
        try:
            write()
        finally:
            done.set()
    for future in futures:
        future.result()
