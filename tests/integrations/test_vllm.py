"""vLLM's real render server and its own classes. No model runs: the platform has no kernels."""

import ast
import contextlib
import copy
import inspect
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import tokpool
import zoo
from PIL import Image
from same import assert_same, is_native
from tokpool.integrations import _vllm_mode
from transformers import ByT5Tokenizer
from vllm import SamplingParams
from vllm.config import ModelConfig, VllmConfig
from vllm.plugins import load_general_plugins
from vllm.renderers import ChatParams
from vllm.renderers.registry import renderer_from_config
from vllm.tokenizers import get_tokenizer, maybe_make_thread_pool
from vllm.tool_parsers import ToolParserManager
from vllm.v1.engine.detokenizer import FastIncrementalDetokenizer
from vllm.v1.structured_output.backend_guidance import GuidanceBackend
from vllm.v1.structured_output.backend_types import StructuredOutputOptions
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend
from vllm.v1.structured_output.utils import allocate_token_bitmask

MODEL, MODES = zoo.HUB["smollm2"], ("hf", "tokpool")
QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1", "OMP_NUM_THREADS": "1"}
CHAT = [{"role": "user", "content": zoo.TEXT * 3}]
SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]
os.environ |= QUIET
load_general_plugins()


@pytest.fixture(scope="module")
def tokenizers():
    return [get_tokenizer(MODEL, tokenizer_mode=mode) for mode in MODES]


@contextlib.contextmanager
def servers(model, folder, *flags):
    """One server in each mode, as functions that post to it."""

    def poster(port, process, log):
        def post(path, body):
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}{path}", json.dumps(body).encode(), {"content-type": "application/json"}
            )
            for _ in range(600):
                try:
                    with urllib.request.urlopen(request, timeout=120) as reply:
                        return json.load(reply)
                except urllib.error.HTTPError as error:
                    pytest.fail(f"{path}: {error.read()}")
                except OSError:
                    assert process.poll() is None, log.read_text()[-3000:]
                    time.sleep(0.5)
            pytest.fail("the server did not start")

        return post

    with contextlib.ExitStack() as stack:
        posts = []
        for mode in MODES:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port, log = probe.getsockname()[1], folder / f"{mode}.log"
            command = [
                Path(sys.executable).with_name("vllm"),
                "launch",
                "render",
                model,
                "--host",
                "127.0.0.1",
                "--port",
                str(port),
            ]
            output = stack.enter_context(log.open("w"))
            process = subprocess.Popen(
                [*command, "--tokenizer-mode", mode, *flags], stdout=output, stderr=output, start_new_session=True
            )
            stack.callback(process.wait)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
            posts.append(poster(port, process, log))
        yield posts
        assert "tokpool serves" in log.read_text()


def without_ids(reply):
    return [without_ids(item) for item in reply] if isinstance(reply, list) else reply | {"request_id": None}


def test_the_server_answers_as_in_hf_mode(tmp_path):
    chat, text = {"model": MODEL, "messages": CHAT, "max_tokens": 4}, {"model": MODEL, "prompt": zoo.TEXT * 3}
    requests = [
        ("/v1/chat/completions/render", chat | {"bad_words": ["hello world"]}),
        ("/v1/chat/completions/render", chat | {"tools": TOOLS, "tool_choice": "auto"}),
        ("/v1/chat/completions/render", chat | {"structured_outputs": {"json": SCHEMA}}),
        ("/v1/completions/render", text | {"return_token_offsets": True}),
        *(
            ("/v1/completions/render", text | {"truncate_prompt_tokens": 9, "truncation_side": s})
            for s in ("left", "right")
        ),
        ("/tokenize", text | {"return_token_strs": True}),
        ("/detokenize", {"model": MODEL, "tokens": list(range(200, 260))}),
    ]
    flags = [
        "--renderer-num-workers",
        "3",
        "--api-server-count",
        "2",
        "--enable-auto-tool-choice",
        "--tool-call-parser",
        "hermes",
    ]
    with servers(MODEL, tmp_path, *flags) as (hf, pooled), ThreadPoolExecutor(8) as pool:
        want = [without_ids(hf(*request)) for request in requests]
        assert list(pool.map(lambda request: without_ids(pooled(*request)), requests * 10)) == want * 10
    assert want[3][0]["token_offsets"]
    assert want[4][0]["token_ids"] != want[5][0]["token_ids"]


def test_the_multimodal_processor():
    def render(mode):
        model = ModelConfig("HuggingFaceTB/SmolVLM-256M-Instruct", tokenizer_mode=mode)
        renderer = renderer_from_config(VllmConfig(model_config=model))
        prompt = {"prompt": "<image>What is it?", "multi_modal_data": {"image": Image.new("RGB", (64, 48))}}
        return renderer.render_cmpl([prompt])[0]["prompt_token_ids"], tokpool.info(renderer.tokenizer)["path"]

    (want, _), got = map(render, MODES)
    assert (got, len(want) > 64) == ((want, "fast"), True)


def test_vllm_makes_no_pool_even_of_a_copy(tokenizers):
    for tok in (
        tokenizers[1],
        copy.copy(tokenizers[1]),
        copy.deepcopy(tokenizers[1]),
        pickle.loads(pickle.dumps(tokenizers[1])),
    ):
        cls = type(tok)
        assert type(maybe_make_thread_pool(tok, 4)) is cls
        assert (tok.encode(zoo.TEXT), tok.max_token_id) == (tokenizers[0].encode(zoo.TEXT), tokenizers[0].max_token_id)
        assert (tok.name_or_path, tok.truncation_side, tokpool.info(tok)["native_calls"]) == (MODEL, "left", True)


def test_tokens_added_later_take_effect():
    tok = get_tokenizer(MODEL, tokenizer_mode="tokpool")
    copy.copy(tok).add_special_tokens({"additional_special_tokens": ["<later>"]})
    assert tok.encode("<later>") == [tok.vocab_size]


def test_bad_words(tokenizers):
    def ids(tok):
        params = SamplingParams(bad_words=["hello world", "barge"])
        params.update_from_tokenizer(tok)
        return params.bad_words_token_ids

    assert assert_same(tokenizers, ids)
    assert is_native(lambda: ids(tokenizers[1]))


def test_chats_are_rendered_natively():
    def render(mode):
        renderer = renderer_from_config(VllmConfig(model_config=ModelConfig(MODEL, tokenizer_mode=mode)))
        params = ChatParams(chat_template_kwargs={"tools": TOOLS, "add_generation_prompt": True})
        prompt = renderer.render_chat([CHAT], params)[1][0]
        return prompt["prompt_token_ids"], tokpool.info(renderer.tokenizer).get("slow_calls")

    (want, _), got = map(render, MODES)
    assert got == (want, {})


def test_incremental_detokenizing_leaves_the_native_path_armed(tokenizers):
    def text(tok):
        request = SimpleNamespace(request_id="1", prompt_token_ids=tok.encode("Log:"), sampling_params=SamplingParams())
        detokenizer = FastIncrementalDetokenizer(tok, request)
        detokenizer.update(tok.encode(" " + zoo.TEXT), stop_terminated=False)
        return detokenizer.output_text

    assert assert_same(tokenizers, text) == " " + zoo.TEXT
    held = tokenizers[1]._tokenizer
    assert held.decode(tokenizers[1].encode("a")) == "a"
    assert tokenizers[1]._shared.changes.fetches() == 0


def test_a_tool_parser(tokenizers):
    def name(tok):
        output = '<tool_call>{"name": "find", "arguments": {"key": "a"}}</tool_call>'
        return (
            ToolParserManager.get_tool_parser("hermes")(tok)
            .extract_tool_calls(output, None)
            .tool_calls[0]
            .function.name
        )

    assert assert_same(tokenizers, name) == "find"


@pytest.mark.parametrize("backend_class", [XgrammarBackend, GuidanceBackend])
def test_grammar_back_ends(tokenizers, backend_class):
    def mask(tok):
        backend = backend_class(VllmConfig(), tokenizer=tok, vocab_size=len(tok))
        grammar = backend.compile_grammar(StructuredOutputOptions.JSON, json.dumps(SCHEMA))
        bits = allocate_token_bitmask(1, len(tok))
        assert grammar.accept_tokens("1", tok.encode('{"key'))
        grammar.fill_bitmask(bits, 0)
        return bits.tolist()

    want, got = map(mask, tokenizers)
    assert (got, any(want[0])) == (want, True)


def test_the_table_of_modes_is_vllms():
    found = {}
    for node in ast.walk(ast.parse(inspect.getsource(sys.modules[ModelConfig.__module__]))):
        if isinstance(node, ast.If) and ast.unparse(node.body[0]).startswith("self.tokenizer_mode = "):
            names = [c.value for c in ast.walk(node.test) if isinstance(c, ast.Constant)]
            found |= dict.fromkeys(names, node.body[0].value.value)
    assert found == _vllm_mode.MODES | {"terratorch": "terratorch"}


def model_folder(folder, architecture):
    zoo.pair("smollm2")[0].save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "architectures": [architecture]}))
    return str(folder)


@pytest.mark.parametrize("architecture", ["DeepseekV32ForCausalLM", "DeepseekV4ForCausalLM"])
def test_deepseek_keeps_its_own_chat_encoding(architecture, tmp_path, monkeypatch):
    folder, mode = model_folder(tmp_path, architecture), _vllm_mode.MODES[architecture]
    own, tok = (get_tokenizer(folder, tokenizer_mode=name) for name in (mode, "tokpool"))
    assert assert_same((own, tok), lambda t: t.apply_chat_template(CHAT, tools=TOOLS))
    assert "<｜User｜>" in pickle.loads(pickle.dumps(tok)).apply_chat_template(CHAT, tokenize=False)
    assert tokpool.info(tok)["native_calls"]

    monkeypatch.setattr(type(_vllm_mode.RENDERER_REGISTRY), "load_renderer", lambda self, mode, *_: mode)
    model = SimpleNamespace(
        model=folder, tokenizer=MODEL, model_impl="auto", architecture=architecture, hf_text_config=None
    )
    assert _vllm_mode.renderer(SimpleNamespace(model_config=model), tok) == mode
    with pytest.raises(ValueError, match=r"Copy the model's config\.json"):
        _vllm_mode.renderer(SimpleNamespace(model_config=model), get_tokenizer(MODEL, tokenizer_mode="tokpool"))


def test_a_mode_that_cannot_be_served_says_what_to_do(tmp_path):
    folder = model_folder(tmp_path, "MistralForCausalLM")
    for name in ("tekken.json", "consolidated.safetensors"):
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match=r"'mistral' tokenizer mode.*Remove --tokenizer-mode tokpool"):
        get_tokenizer(folder, tokenizer_mode="tokpool")


def test_a_tokenizer_with_no_rust_backend_is_served_as_in_hf_mode(tmp_path):
    ByT5Tokenizer().save_pretrained(tmp_path)
    hf, tok = (get_tokenizer(str(tmp_path), tokenizer_mode=mode) for mode in MODES)
    assert [cls.__name__ for cls in type(tok).__mro__] == [cls.__name__ for cls in type(hf).__mro__]
    assert tok.encode("é") == hf.encode("é")
