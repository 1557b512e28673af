"""Unchanged programs under `tokpool run`, and the manual's recipes."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import servers
import zoo
from transformers import AutoModelForCausalLM

ROOT = Path(__file__).parents[2]
RUN = [sys.executable, "-m", "tokpool", "run"]
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def test_sentence_transformers():
    code = """
import json, sys
from sentence_transformers import SentenceTransformer
model = SentenceTransformer(sys.argv[1], device="cpu")
vector = model.encode(sys.argv[2]).tolist()
import tokpool
print(json.dumps([vector, isinstance(model.tokenizer, tokpool.Tokenizer) and tokpool.info(model.tokenizer)]))
"""
    # Both run as children, because torch's last bits depend on a thread count that this process may not share.
    program = [sys.executable, "-c", code, EMBEDDER, zoo.TEXT]
    vector, info = json.loads(subprocess.check_output([*RUN, *program]))
    assert json.loads(subprocess.check_output(program)) == [vector, False]
    assert (info["path"], info["slow_calls"]) == ("fast", {})


def test_transformers_serve(tmp_path):
    model, chat = zoo.HUB["smollm2"], [{"role": "user", "content": zoo.TEXT + "What is the capital of France?"}]
    request = {"model": model, "messages": chat, "max_tokens": 8, "temperature": 0}
    command = [*RUN, servers.program("transformers"), "serve", model, "--device", "cpu", "--dtype", "float32"]
    with servers.serving(command, tmp_path / "log") as server:
        answer = server.post("/v1/chat/completions", request)
        # This also shows that a `sitecustomize` of the user's still runs.
        assert any(info["path"] == "fast" and info["tokens_encoded"] for info in server.infos())
        events = server.post("/v1/chat/completions", request | {"stream": True})

    plain = zoo.pair("smollm2")[0]
    prompt = plain.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    ids = AutoModelForCausalLM.from_pretrained(model, dtype="float32").generate(
        **prompt, max_new_tokens=8, do_sample=False
    )
    want = plain.decode(ids[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    assert answer["choices"][0]["message"]["content"] == servers.streamed_text(events) == want != ""
    assert answer["usage"]["prompt_tokens"] == prompt["input_ids"].shape[1]


def test_workers_that_gunicorn_forks_after_loading(tmp_path):
    command = [servers.program("gunicorn"), "server:app", "--chdir", str(ROOT / "examples"), "--preload", "-w", "2"]
    command += ["-k", "uvicorn_worker.UvicornWorker", "-b", "127.0.0.1:{port}"]
    with servers.serving(command, tmp_path / "log") as server:
        for text in (zoo.TEXT, zoo.TEXT * 500):
            assert server.post("/tokenize", {"text": text}) == zoo.pair("smollm2")[0].encode(text)


def test_the_recipes_run(tmp_path):
    """Each in a namespace of its own, so that it can be copied alone."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/recipes.md").read_text("utf-8"), re.S)
    assert len(blocks) >= 5 and all("assert " in block for block in blocks)
    code = "import sys\nfor block in sys.argv[1:]: exec(block, {'__name__': 'recipe'})"
    subprocess.run([sys.executable, "-c", code, *blocks], check=True, cwd=tmp_path, env=os.environ | servers.QUIET)
