"""Patches on classes and instances apply to every call, and without them calls are native."""

import inspect
import operator
from unittest import mock

import pytest
import tokpool
import transformers
import zoo
from model_classes import build
from same import assert_same, is_native, is_qualified
from tokenizers import Tokenizer
from tokpool import _native
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

CALLS = {
    "encode": lambda tok: tok.encode("a barge", truncation=True, max_length=3),
    "__call__": lambda tok: tok(["a", "a barge"], padding=True),
    "decode": lambda tok: tok.decode([1037, 19398]),
    "batch_decode": lambda tok: tok.batch_decode([[1037], [19398]]),
    "tokenize": lambda tok: tok.tokenize("a barge"),
    "get_vocab": lambda tok: len(tok.get_vocab()),
    "convert_ids_to_tokens": lambda tok: tok.convert_ids_to_tokens([5]),
    "convert_tokens_to_ids": lambda tok: tok.pad_token_id,
}
# For each step, a call that goes through it.
STEPS = CALLS | {
    "_encode_plus": CALLS["encode"],
    "set_truncation_and_padding": CALLS["encode"],
    "_convert_token_to_id_with_added_voc": CALLS["__call__"],
    "_decode": CALLS["batch_decode"],
}


@pytest.fixture(scope="module")
def bert():
    tokenizers = zoo.fresh_pair("bert")
    for tok in tokenizers:
        tok.clean_up_tokenization_spaces = False
    return tokenizers


@pytest.mark.parametrize("name", CALLS)
def test_the_usual_calls_are_native(name, bert):
    assert is_native(lambda: CALLS[name](bert[1])) or ("decode" in name and not is_qualified("decoding"))
    assert not is_native(lambda: CALLS[name](bert[0]))


@pytest.mark.parametrize("name", STEPS)
def test_a_spy_is_called_wherever_it_is_put_and_changes_nothing(name, bert):
    (reference, tok), call = bert, STEPS[name]
    want = call(reference)
    defining = next(cls for cls in (PreTrainedTokenizerFast, PreTrainedTokenizerBase) if name in vars(cls))
    for cls in (defining, PreTrainedTokenizerFast, type(reference), type(tok)):
        with mock.patch.object(cls, name, autospec=True, side_effect=getattr(cls, name)) as spy:
            assert (call(tok), spy.called) == (want, True), cls
    if name != "__call__":
        with mock.patch.object(tok, name, wraps=getattr(tok, name)) as spy:
            assert (call(tok), spy.called) == (want, True)
        vars(tok)[name] = spy = mock.Mock(wraps=getattr(tok, name))
        assert (call(tok), spy.called) == (want, True)
        del vars(tok)[name]
    assert is_native(lambda: CALLS["__call__"](tok))


def test_a_patch_from_before_loading_applies_and_ends():
    with mock.patch.object(PreTrainedTokenizerBase, "encode", lambda *_: "patched"):
        tok = tokpool.wrap(type("Fresh", (PreTrainedTokenizerFast,), {})(tokenizer_object=zoo.SHAPES["qwen"][1]()))
        assert tok.encode("a") == "patched"
    assert is_native(lambda: tok.encode("a"))


def test_a_spy_stays_inside_a_call_that_switches_modes():
    reference = build(transformers.NllbTokenizer)
    tok = tokpool.wrap(reference)
    with mock.patch.object(tok, "_encode_plus", wraps=tok._encode_plus):
        assert assert_same((reference, tok), lambda t: t("The log", text_target="The log"))


def test_many_writes_to_a_class_leave_calls_native():
    cls = type("Busy", (PreTrainedTokenizerFast,), {})
    tok = tokpool.wrap(cls(tokenizer_object=zoo.SHAPES["qwen"][1]()))
    want, state = tok.encode("a"), _native.plan(tok)
    for count in range(3000):
        cls.count = count
        assert tok.encode("a") == want
    assert _native.plan(tok) is state
    cls.encode = lambda *_: "patched"
    assert tok.encode("a") == "patched"


def test_methods_look_like_the_models_own(bert):
    for name in ("encode", "apply_chat_template", "add_tokens"):
        want, got = (getattr(tok, name) for tok in bert)
        assert inspect.ismethod(got)
        assert (inspect.signature(got), got.__doc__, got.__name__) == (inspect.signature(want), want.__doc__, name)


@pytest.mark.parametrize("where", ["instance", "method", "class"])
def test_a_patch_of_the_backends_method_applies_with_the_calls_options(where, monkeypatch):
    def lowering(real):
        return lambda *args, **options: real(*args[:-1], [text.lower() for text in args[-1]], **options)

    def patch(tok):
        tok._tokenizer.encode_batch = lowering(tok._tokenizer.encode_batch)

    cls = type("Patching", (PreTrainedTokenizerFast,), {"patch": patch})
    reference = cls(tokenizer_object=zoo.SHAPES["qwen"][1](), pad_token="<pad>")
    tokenizers = reference, tokpool.wrap(reference)
    before = assert_same(tokenizers, lambda tok: tok.encode("THE LOG"))
    if where == "class":
        monkeypatch.setattr(Tokenizer, "encode_batch", lowering(Tokenizer.encode_batch))
    else:
        list(map(patch if where == "instance" else operator.methodcaller("patch"), tokenizers))
    assert assert_same(tokenizers, lambda tok: tok.encode("THE LOG")) != before
    assert_same(tokenizers, lambda tok: tok(["THE LOG LISTS", "A"], padding=True, truncation=True, max_length=2))
    assert tokenizers[1].backend_tokenizer.truncation is None
    if where != "class":
        with pytest.raises(TypeError, match="encode_batch is patched"):
            tokpool.wrap(reference)
