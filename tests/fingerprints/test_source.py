"""Reading transformers' source."""

import gc
import inspect
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokpool._fingerprints import source
from tokpool._native import parse_python
from transformers import PreTrainedTokenizerBase


def test_threads_may_read_it_at_once_while_collections_let_others_run():
    functions = list(filter(inspect.isfunction, vars(PreTrainedTokenizerBase).values()))

    def read(depth):
        return read(depth - 1) if depth else list(map(source._of_source, functions))

    gc.callbacks.append(lambda *_: time.sleep(0))
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(read, range(4))) == [read(0)] * 4
    finally:
        gc.callbacks.pop()


@pytest.mark.parametrize("collects", [True, False])
def test_the_collector_is_left_as_it_was(collects):
    (gc.enable if collects else gc.disable)()
    try:
        with pytest.raises(SyntaxError):
            parse_python("def")
        assert gc.isenabled() == collects
    finally:
        gc.enable()
