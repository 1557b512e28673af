"""SGLang's real plugin discovery and loaders, in a process with its own transformers. No server runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import zoo

SCRIPT = """
import json, sys
from sglang.srt.plugins import load_plugins
load_plugins()
from sglang.srt.entrypoints.openai.parallel_prompt_encode import encode_prompt_segments, parallel_prompt_encode
from sglang.srt.hf_transformers import get_processor, get_tokenizer
import tokpool, transformers

tok, text = get_tokenizer(sys.argv[1]), "The log lists 14 barges.<|im_end|>" * 1500
processor = get_processor("HuggingFaceTB/SmolVLM-256M-Instruct")
results = [
    transformers.__version__,
    parallel_prompt_encode(tok, text),
    encode_prompt_segments(tok, ["<|im_start|>", "user", text]),
    tok.batch_decode([tok.encode(text[:99])], skip_special_tokens=True),
    tok.additional_stop_token_ids,
    processor(text="no image")["input_ids"],
]
print(json.dumps([[tokpool.info(t)["path"] for t in (tok, processor.tokenizer)], results]))
assert not tokpool.info(tok).get("slow_calls"), tokpool.info(tok)
"""


def test_the_variable_switches_tokenizers_and_processors_and_nothing_else_does():
    env = os.environ | {"PYTHONPATH": str(Path(sys.prefix) / "sglang")}
    command = [sys.executable, "-c", SCRIPT, zoo.HUB["smollm2"]]
    runs = [
        subprocess.Popen(command, env=env | extra, stdout=subprocess.PIPE) for extra in ({}, {"TOKPOOL_SGLANG": "1"})
    ]
    (off, want), (on, got) = (json.loads(run.communicate(timeout=400)[0].splitlines()[-1]) for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert (off, on) == (["transformers"] * 2, ["fast"] * 2)
    assert (got, got[0]) == (want, "5.19.0")
