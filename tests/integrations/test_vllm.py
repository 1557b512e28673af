"""vLLM's own classes and modes. `real_servers.py` compares its answers."""

import contextlib
import copy
import json
import os
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import mistral_common
import pytest
import ranked
import servers
import tokpool
import zoo
from PIL import Image
from same import assert_same, compares, is_native
from tokpool.integrations import _vllm_mode
from transformers import AutoConfig, ByT5Tokenizer
from vllm import SamplingParams
from vllm.config import ModelConfig, VllmConfig
from vllm.entrypoints.launchers import frontend_selection
from vllm.exceptions import VLLMValidationError
from vllm.plugins import load_general_plugins
from vllm.renderers import ChatParams
from vllm.renderers.registry import renderer_from_config
from vllm.tokenizers import cached_tokenizer_from_config, get_tokenizer, maybe_make_thread_pool
from vllm.tokenizers.detokenizer_utils import convert_ids_list_to_tokens
from vllm.v1.engine.detokenizer import FastIncrementalDetokenizer
from vllm.v1.structured_output.backend_guidance import GuidanceBackend
from vllm.v1.structured_output.backend_types import StructuredOutputOptions
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend
from vllm.v1.structured_output.utils import allocate_token_bitmask

MODEL, MODES = zoo.HUB["smollm2"], ("hf", "tokpool")
CHAT = [{"role": "user", "content": zoo.TEXT * 3}]
SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]
os.environ |= servers.QUIET
load_general_plugins()


@pytest.fixture(scope="module")
def tokenizers():
    return [get_tokenizer(MODEL, tokenizer_mode=mode) for mode in MODES]


def choice(answer):
    return answer["choices"][0] | {"usage": answer["usage"]}


ECHO = {"messages": CHAT, "max_tokens": 200, "ignore_eos": True}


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
    assert not compares(tokenizers[1])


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


def config(mode, **kwargs):
    return VllmConfig(model_config=ModelConfig(MODEL, tokenizer_mode=mode, **kwargs))


def as_architecture(name):
    """vLLM picks its mode by this name, and asks the model's class only for what the test's own model has."""
    from vllm.model_executor.models.registry import _ModelRegistry

    inspect = _ModelRegistry.inspect_model_cls
    return mock.patch.object(_ModelRegistry, "inspect_model_cls", lambda *args: (inspect(*args)[0], name))


@pytest.mark.parametrize("architecture", ["DeepseekV32ForCausalLM", "DeepseekV4ForCausalLM"])
def test_the_mode_follows_the_resolved_architecture_and_not_the_tokenizers_folder(architecture):
    with as_architecture(architecture):
        own, pooled = (
            pickle.loads(pickle.dumps(config(mode, hf_overrides={"index_topk": 1}))) for mode in ("auto", "tokpool")
        )
    assert pooled.model_config.tokenizer_mode == f"tokpool:{own.model_config.tokenizer_mode}"
    renderers = [renderer_from_config(each) for each in (own, pooled)]
    assert type(renderers[0]) is type(renderers[1])
    assert assert_same(renderers, lambda each: each.render_chat([CHAT], ChatParams())[1][0]["prompt_token_ids"])
    # As vLLM's other processes load it.
    tok = cached_tokenizer_from_config(pooled.model_config)
    assert "<｜User｜>" in pickle.loads(pickle.dumps(tok)).apply_chat_template(CHAT, tokenize=False)
    assert tokpool.info(tok)["native_calls"]


def test_a_mode_that_is_named_keeps_its_own_flags():
    from vllm.entrypoints.common.cli_args import resolve_default_chat_template_kwargs

    flags = SimpleNamespace(default_chat_template_kwargs=None, cohere_format="cmd3")
    models = [pickle.loads(pickle.dumps(config(mode))).model_config for mode in ("cohere", "tokpool:cohere")]
    assert assert_same(models, lambda model: resolve_default_chat_template_kwargs(flags, model.tokenizer_mode))
    assert isinstance(cached_tokenizer_from_config(models[1]), tokpool.Tokenizer)

    renderers = [renderer_from_config(config(mode)) for mode in ("deepseek_v32", "tokpool:deepseek_v32")]
    assert assert_same(
        renderers, lambda each: (type(each), each.render_chat([CHAT], ChatParams())[1][0]["prompt_token_ids"])
    )
    with pytest.raises(ValueError, match="vLLM has no mode 'coherent'"):
        config("tokpool:coherent")


def test_tokens_that_a_mode_adds_are_kept():
    with as_architecture("Alpamayo2Super"):
        models = [config(mode).model_config for mode in ("auto", "tokpool")]
    settings = SimpleNamespace(traj_vocab_size=5, history_vocab_size=2, traj_ids={})
    with mock.patch("vllm.tokenizers.alpamayo2_super.Alpamayo2SuperConfig.from_pretrained", return_value=settings):
        tokenizers = [cached_tokenizer_from_config(model) for model in models]
    assert len(assert_same(tokenizers, lambda tok: tok.encode("<i4><|cot_start|>"))) == 2
    assert isinstance(tokenizers[1], tokpool.Tokenizer)


@pytest.mark.parametrize("mode", ["auto", "tokpool"])
def test_kimi_k3_still_refuses_a_tokenizer_without_its_own_chat_encoding(mode):
    with as_architecture("KimiK3ForConditionalGeneration"):
        renderer = renderer_from_config(config(mode))
    with pytest.raises(VLLMValidationError, match="requires native chat encoding"):
        renderer.render_chat([CHAT], ChatParams())


def mistral_folder(folder, source, name):
    """A model as Mistral publishes it."""
    AutoConfig.from_pretrained(MODEL, vocab_size=131072, tie_word_embeddings=False).save_pretrained(folder)
    shutil.copy(Path(mistral_common.__file__).with_name("data") / source, folder / name)
    (folder / "consolidated.safetensors").touch()
    return str(folder)


def test_a_server_with_tekken_answers_as_without_the_flag(tmp_path):
    """No small model has this vocabulary, so each request's output is its own prompt."""
    model, answers = mistral_folder(tmp_path / "model", "tekken_240911.json", "tekken.json"), []
    with contextlib.ExitStack() as stack:
        for server in [stack.enter_context(servers.vllm(model, mode, tmp_path)) for mode in ("auto", "tokpool")]:
            chat = server.post("/v1/chat/completions", ECHO | {"model": model, "logprobs": True, "top_logprobs": 2})
            answers.append((choice(chat), server.post("/tokenize", {"model": model, "prompt": zoo.TEXT})))
    assert answers[0] == answers[1] and "barges" in answers[0][0]["message"]["content"]
    assert "in vLLM's 'mistral' mode: it encodes in tiktoken's place" in server.log.read_text()


def test_mistrals_sentencepiece_starts_as_without_the_flag(tmp_path, log):
    model = mistral_folder(tmp_path, "mistral_instruct_tokenizer_240323.model.v3", "tokenizer.model.v3")
    renderers = [renderer_from_config(config(mode, tokenizer=model)) for mode in ("auto", "tokpool")]
    assert assert_same(renderers, lambda each: (type(each), each.tokenizer.encode(zoo.TEXT)))
    assert log() == ["tokpool is not used"]


def test_remote_code_over_tiktoken_is_served(tmp_path):
    ranked.save(tmp_path)
    configs = [config(mode, tokenizer=str(tmp_path), trust_remote_code=True) for mode in ("auto", "tokpool")]
    renderers = list(map(renderer_from_config, configs))
    assert assert_same(renderers, lambda each: each.render_chat([CHAT], ChatParams())[1][0]["prompt_token_ids"])
    for tok in (renderers[1].tokenizer, pickle.loads(pickle.dumps(renderers[1].tokenizer))):
        assert tok.encode(zoo.TEXT) == renderers[0].tokenizer.encode(zoo.TEXT)
        assert (tokpool.info(tok)["path"], tokpool.info(tok)["tokens_encoded"] > 0) == ("fast", True)


def test_installing_tokpool_does_not_rule_the_rust_front_end_out():
    facts = SimpleNamespace(supports_multimodal_inputs=False, mistral_tokenizer=False)
    reason = frontend_selection.outside_rollout_scope(SimpleNamespace(api_server_count=1), facts)
    assert "tokpool" not in (reason or "")


def test_the_render_fingerprint_does_not_depend_on_the_flag(monkeypatch):
    from vllm.renderers import fingerprint

    def of(mode):
        renderer = renderer_from_config(config(mode))
        fields = dict.fromkeys(fingerprint.RenderFingerprintSettings.__dataclass_fields__)
        settings = fingerprint.RenderFingerprintSettings(**fields | {"tokenizer_mode": mode})
        monkeypatch.setattr(fingerprint, "_compute", lambda _, settings: settings)
        return fingerprint.compute_render_fingerprint(renderer, settings)

    assert of("auto") == of("tokpool") != of("hf") == of("tokpool:hf")


def test_logprobs_beside_requests_in_flight_are_native(tokenizers):
    tok, ids = tokenizers[1], tokenizers[0].encode(zoo.TEXT)
    before, in_flight = tokpool.info(tok)["slow_calls"], tok._tokenizer
    assert assert_same(tokenizers, lambda t: convert_ids_list_to_tokens(t, ids))
    assert is_native(lambda: convert_ids_list_to_tokens(tok, ids))
    assert (compares(tok), tokpool.info(tok)["slow_calls"], in_flight.get_vocab_size()) == (False, before, len(tok))


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(_vllm_mode, "logger", logger := mock.Mock())
    return lambda: [call.args[0][:19] for call in logger.method_calls]


def test_a_model_whose_tokenizer_class_vllm_overrides_is_served(tmp_path, monkeypatch, log):
    zoo.pair("smollm2")[0].save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    monkeypatch.setattr("vllm.tokenizers.registry._MODEL_TYPES_WITH_INCORRECT_TOKENIZER_CLASS", {"llama"})
    tokenizers = [renderer_from_config(config(mode, tokenizer=str(tmp_path))).tokenizer for mode in MODES]
    assert assert_same(tokenizers, lambda tok: (tok.encode(zoo.TEXT), tok.max_token_id, tok.truncation_side))
    assert is_native(lambda: tokenizers[1].encode(zoo.TEXT))
    assert (type(tokenizers[1]).__name__, log()) == ("CachedTokenizersBackend", ["tokpool serves %s i"])


def test_a_tokenizer_with_no_rust_backend_is_served_as_in_hf_mode(tmp_path, log):
    ByT5Tokenizer().save_pretrained(tmp_path)
    hf, tok = (renderer_from_config(config(mode, tokenizer=str(tmp_path))).tokenizer for mode in MODES)
    assert [cls.__name__ for cls in type(tok).__mro__] == [cls.__name__ for cls in type(hf).__mro__]
    assert (tok.encode("é"), log()) == (hf.encode("é"), ["tokpool is not used"])


def test_the_log_does_not_claim_a_tokenizer_whose_backend_was_replaced(tokenizers, monkeypatch, log):
    """As VLLM_USE_FASTOKENS does."""
    replaced = copy.copy(tokenizers[0])
    replaced._tokenizer = SimpleNamespace()
    monkeypatch.setattr(type(_vllm_mode.RENDERER_REGISTRY), "load_renderer", lambda *args: args[-1])
    assert (_vllm_mode.renderer("auto", config("tokpool"), replaced) is replaced, log()) == (
        True,
        ["tokpool is not used"],
    )
