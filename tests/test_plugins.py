"""The plugins beside releases of vLLM and SGLang that they do not support. `integrations` has the real ones."""

import copy
import logging
import os
import subprocess
import sys
import types

import pytest
import tokpool
import zoo
from tokpool.integrations import sglang

pytestmark = pytest.mark.slow

# As much of vLLM 0.14 as the plugin touches. It has no `vllm.renderers`.
TOKENIZER_REGISTRY = """
class TokenizerRegistry:
    tokenizers = {"hf": ("vllm.tokenizers.hf", "CachedHfTokenizer")}

    @classmethod
    def register(cls, mode, module, name):
        cls.tokenizers[mode] = module, name
"""


@pytest.fixture
def run_beside(tmp_path):
    def run(files, code, **env):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(source)
        command = [sys.executable, "-c", code]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=os.environ | env)

    return run


@pytest.mark.parametrize("registry", [TOKENIZER_REGISTRY, "", "raise RuntimeError"])
def test_the_vllm_plugin_is_harmless_in_any_release(registry, run_beside):
    files = {"vllm/__init__.py": "", "vllm/tokenizers/registry.py": registry}
    done = run_beside(files, "from tokpool.integrations.vllm import register; register(); register()")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_flag_names_the_oldest_vllm(run_beside):
    code = """
import importlib
from tokpool.integrations.vllm import register
from vllm.tokenizers.registry import TokenizerRegistry
register()
module, name = TokenizerRegistry.tokenizers["tokpool"]
getattr(importlib.import_module(module), name)
"""
    done = run_beside({"vllm/__init__.py": "", "vllm/tokenizers/registry.py": TOKENIZER_REGISTRY}, code)
    assert "RuntimeError: --tokenizer-mode tokpool needs vLLM 0.21 or later" in done.stderr


def test_an_unknown_sglang_stops_only_if_the_variable_is_set(run_beside):
    files = {"sglang/__init__.py": "", "sglang/srt/plugins/hook_registry.py": "HookRegistry = HookType = None"}
    # SGLang logs a plugin's exception and goes on.
    code = "from tokpool.integrations.sglang import register\ntry: register()\nexcept Exception: pass"
    off, on = (run_beside(files, code, TOKPOOL_SGLANG=value) for value in ("0", "1"))
    assert (off.returncode, off.stderr, on.returncode) == (0, "", 1)
    assert "tokpool supports SGLang 0.5.23 and 1.0.1" in on.stderr


@pytest.mark.parametrize("is_served_already", [False, True])
def test_sglangs_processors_need_not_be_of_transformers_class(is_served_already, caplog):
    caplog.set_level(logging.INFO)
    tok = copy.deepcopy(zoo.pair("gpt2")[0])
    processor = types.SimpleNamespace(tokenizer=sglang._after_loading(tok) if is_served_already else tok)
    assert tokpool.info(sglang._after_loading(processor).tokenizer)["path"] == "fast"
    assert [message.split()[:2] for message in caplog.messages] == [["tokpool", "serves"]]
