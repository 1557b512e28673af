"""A server's `sitecustomize`. On a signal, it writes what `tokpool.info` says of each of its tokenizers."""

import gc
import json
import signal
from pathlib import Path


def report(*_):
    import tokpool

    gc.unfreeze()
    found = [tokpool.info(each) for each in gc.get_objects() if issubclass(type(each), tokpool.Tokenizer)]
    unfinished = Path(__file__).with_name("infos.part")
    unfinished.write_text(json.dumps(found))
    unfinished.rename(unfinished.with_suffix(".json"))


signal.signal(signal.SIGUSR1, report)
