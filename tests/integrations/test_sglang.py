"""SGLang's real plugin discovery and loaders, in a process with its own transformers. No server runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import zoo

SCRIPT = """
import copy, json, pickle, sys
from sglang.srt.plugins import load_plugins
load_plugins()
from sglang.srt.entrypoints.openai.serving_ernie55 import _accepted_render_kwargs
from sglang.srt.entrypoints.openai.parallel_prompt_encode import encode_prompt_segments, parallel_prompt_encode
from sglang.srt.hf_transformers import get_processor, get_tokenizer
import tokpool, transformers

tok, text = get_tokenizer(sys.argv[1]), "The log lists 14 barges.<|im_end|>" * 1500
processor = get_processor("HuggingFaceTB/SmolVLM-256M-Instruct")
# ERNIE's server looks for this function beside the tokenizer's class.
own_class = next(cls for cls in type(tok).__mro__ if cls.__module__.startswith("transformers."))
sys.modules[own_class.__module__].render_chat = lambda messages, thinking: None
results = [
    transformers.__version__,
    sorted(_accepted_render_kwargs(tok)),
    [each.encode(text[:99]) for each in (copy.deepcopy(tok), pickle.loads(pickle.dumps(tok)))],
    parallel_prompt_encode(tok, text),
    encode_prompt_segments(tok, ["<|im_start|>", "user", text]),
    tok.batch_decode([tok.encode(text[:99])], skip_special_tokens=True),
    tok.additional_stop_token_ids,
    processor(text="no image")["input_ids"],
]
print(json.dumps([[tokpool.info(t)["path"] for t in (tok, processor.tokenizer)], results]))
assert not tokpool.info(tok).get("slow_calls"), tokpool.info(tok)
"""


# SGLang 0.5.23 has its loaders elsewhere.
OLDER_SCRIPT = """
import json, sys
from sglang.srt.plugins import load_plugins
load_plugins()
from sglang.srt.utils.hf_transformers_utils import get_processor, get_tokenizer
import tokpool, transformers

tok, processor = get_tokenizer(sys.argv[1]), get_processor("HuggingFaceTB/SmolVLM-256M-Instruct")
results = [transformers.__version__, tok.encode("14 barges.<|im_end|>"), processor(text="no image")["input_ids"]]
print(json.dumps([[tokpool.info(t)["path"] for t in (tok, processor.tokenizer)], results]))
"""


@pytest.mark.parametrize(
    ("folders", "script"), [(["sglang"], SCRIPT), (["sglang-0.5", "sglang"], OLDER_SCRIPT)], ids=["1.0.1", "0.5.23"]
)
def test_the_variable_switches_tokenizers_and_processors_and_nothing_else_does(folders, script):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(sys.prefix) / folder) for folder in folders)}
    command = [sys.executable, "-c", script, zoo.HUB["smollm2"]]
    runs = [
        subprocess.Popen(command, env=env | extra, stdout=subprocess.PIPE) for extra in ({}, {"TOKPOOL_SGLANG": "1"})
    ]
    (off, want), (on, got) = (json.loads(run.communicate(timeout=400)[0].splitlines()[-1]) for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert (off, on) == (["transformers"] * 2, ["fast"] * 2)
    assert (got, got[0]) == (want, "5.19.0")
