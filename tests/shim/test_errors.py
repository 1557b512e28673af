"""Bad input gets an ordinary exception that names the cause, and the tokenizer stays usable."""

import subprocess
import sys

import numpy as np
import pytest
import tokpool
import zoo
from same import assert_same, assert_same_outcome
from tokenizers import AddedToken, Encoding, Regex, pre_tokenizers
from transformers import ByT5Tokenizer

LONG = "one two three four five six seven " * 3


@pytest.mark.parametrize("name", ["bert", "dropout", "python part"])
@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda t: t(LONG, LONG, truncation=True, max_length=12, stride=6), ValueError, "stride=6"),
        (lambda t: t(LONG, truncation=True, max_length=6, stride=9), ValueError, "stride=9"),
        (lambda t: t("a", padding="max_length", max_length=10**12), ValueError, "max_length.*max_padded_tokens"),
        (lambda t: t("a", padding=True, pad_to_multiple_of=2**63), ValueError, "pad_to_multiple_of"),
        (lambda t: t("a", truncation=True, max_length=-1), OverflowError, "max_length=-1"),
        (lambda t: t("a", padding=True, padding_side="top"), ValueError, "padding_side='top'"),
        (lambda t: t(LONG, truncation="only_second", max_length=5), ValueError, "text_pair"),
        (lambda t: t(["fine", "cut \ud83e"]), TypeError, "batch item 1.*character 4.*surrogate"),
        (lambda t: t.encode("word " * 900 + "\ud83e", truncation=True, max_length=8), TypeError, "4500.*surrogate"),
        (lambda t: t.encode("\ud83e\udd14"), TypeError, "surrogate"),
        (lambda t: t(["fine", None]), TypeError, "batch item 1: text: expected a str, got NoneType"),
        (lambda t: t(["a", 5], is_split_into_words=True), TypeError, "word 1"),
        (lambda t: t.decode([5, -100]), OverflowError, "token_ids: position 1: -100"),
        (lambda t: t.batch_decode(np.array([[5, 6], [7, -100]])), OverflowError, "position 1: -100"),
        (lambda t: t.decode([5, 6.5]), TypeError, "position 1: expected an int, got float"),
    ],
)
def test_bad_input(name, call, kind, message):
    with pytest.raises(kind, match=message):
        call(zoo.pair(name)[1])
    assert assert_same(zoo.pair(name), lambda tok: tok(LONG))


@pytest.mark.qualifies("look-ups", "encoding", "decoding")
@pytest.mark.parametrize("value", [None, 5, 2.0, -1, True, b"x", "x", "", (), [[]], [None], {}, np.int64(3), 2**70])
def test_odd_values_fail_or_pass_as_in_transformers(value):
    tokenizers = zoo.pair("bert")
    for key in ("text_pair", "truncation", "max_length", "stride", "add_special_tokens", "split_special_tokens"):
        assert_same_outcome(
            tokenizers, lambda tok, key=key: tok(LONG, **{"truncation": True, "max_length": 16, key: value})
        )
    for key in ("padding", "padding_side", "return_tensors", "return_length", "is_split_into_words", "verbose"):
        assert_same_outcome(tokenizers, lambda tok, key=key: tok([LONG, "a"], **{"padding": True, key: value}))
    for method in ("encode", "decode", "batch_decode", "convert_ids_to_tokens", "convert_tokens_to_ids"):
        if (method, type(value)) != ("encode", tuple):  # an empty batch
            assert_same_outcome(tokenizers, lambda tok, method=method: getattr(tok, method)(value))


def test_an_empty_batch_gives_empty_lists():
    tok = zoo.pair("bert")[1]
    assert dict(tok([], [], truncation="only_second", padding=True)) == {key: [] for key in tok("a")}
    assert tok([], return_tensors="np", return_length=True)["length"].shape == (0,)
    assert tok.encode([]) == []


@pytest.mark.skipif(zoo.PACKAGE_STOPS, reason="there are hardly any windows")
def test_overflow_windows_are_built_only_when_read(restored_settings):
    tokpool.configure(max_overflow_tokens=10_000)
    tok, arguments = zoo.pair("bert")[1], {"text": "fog " * 3000, "text_pair": "mist " * 3000, "max_length": 32}
    out = tok(**arguments)
    assert isinstance(out[0], Encoding)
    assert (len(out["input_ids"]), out.word_ids()[1:3]) == (32, [0, 1])
    for read in (lambda: out[0].overflowing, lambda: tok(**arguments, return_overflowing_tokens=True)):
        with pytest.raises(ValueError, match="max_overflow_tokens"):
            read()


def test_the_limit_on_text_can_be_moved(restored_settings):
    tok = zoo.pair("bert")[1]
    tokpool.configure(max_text_chars=10)
    assert tok.encode("ten chars.")
    for call in (lambda: tok.encode("eleven char"), lambda: tok("a", "eleven char")):
        with pytest.raises(ValueError, match=r"11 characters.*max_text_chars"):
            call()
    with pytest.raises(ValueError, match="threads must be between"):
        tokpool.configure(threads=-1)


@pytest.mark.slow
def test_settings_come_from_the_environment_without_importing_transformers(monkeypatch):
    monkeypatch.setenv("TOKPOOL_CHAT_CACHE", "off")
    monkeypatch.setenv("TOKPOOL_THREADS", "3")
    code = "import sys, tokpool; s = tokpool.configure(); "
    code += "print(s['chat_cache'], s['threads'], 'transformers' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "3", "False"]


def test_input_on_which_the_crate_panics(capfd):
    _, tok = zoo.fresh_pair("bert")
    tok.add_tokens([AddedToken("\u0301", normalized=True)])  # normalizes to nothing
    assert tok("a \u0301 b").tokens() == ["[CLS]", "a", "b", "[SEP]"]
    _, tok = zoo.fresh_pair("qwen")
    tok.backend_tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"(a+)+\1b"), "isolated")
    with pytest.raises(ValueError, match=r"cannot process.*\(at onig.*\.rs:\d+\)"):
        tok.encode("a" * 50 + " b")  # Oniguruma gives up
    assert "panicked" not in capfd.readouterr().err


@pytest.mark.parametrize("damage", [lambda text: text[: len(text) // 2], lambda text: "", lambda text: "{}"])
@pytest.mark.parametrize("name", ["bert", "qwen"])
def test_a_broken_file_is_named(name, damage, tmp_path):
    zoo.pair(name)[1].save_pretrained(tmp_path)
    file = tmp_path / "tokenizer.json"
    file.write_text(damage(file.read_text("utf-8")), "utf-8")
    with pytest.raises(Exception, match=r"tokenizer\.json"):
        tokpool.from_pretrained(tmp_path)


def test_a_tokenizer_with_no_rust_backend_comes_back_unchanged():
    slow = ByT5Tokenizer()
    with pytest.warns(UserWarning, match="ByT5Tokenizer has no Rust backend") as caught:
        assert tokpool.wrap(slow) is slow
    assert len(caught) == 1
    with pytest.raises(TypeError, match="no Rust backend"):
        tokpool.wrap(slow, strict=True)
    with pytest.raises(TypeError, match="got str"):
        tokpool.wrap("openai-community/gpt2")
