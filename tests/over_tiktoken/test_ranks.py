"""Tokenizers that run on tiktoken."""

import asyncio
import base64
import copy
import operator
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import tokpool
import transformers
import zoo
from hypothesis import given
from hypothesis import strategies as st
from masks import calling, talk, trained
from ranked import PATTERN, SPECIALS, ranks, save
from same import assert_same, assert_same_outcome, is_qualified, plain
from strategies import options, texts
from tokpool._cli.check import samples
from tokpool._tiktoken import core
from transformers import AutoTokenizer

tiktoken = pytest.importorskip("tiktoken")
mistral_common = pytest.importorskip("mistral_common")
pytestmark = pytest.mark.filterwarnings("ignore:`max_length` is ignored")

# Each with whether the engine takes it.
PATTERNS = {
    PATTERN: True,
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s+(?!\S)|\s": True,
    r"^\d|\w+|[^\w\s]{2}|\W": True,
    r" ?[[:alpha:]]+|[\s\S]": False,
    r"(?i:ss)|.{2}?|\b\S": False,
}
RANKED_TEXTS = st.lists(texts | st.sampled_from([*SPECIALS, "\ud800", "\ud83d\ude00", "[EO"]), max_size=4).map("".join)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save(tmp_path_factory.mktemp("ranked"))


def load(folder):
    return [loader.from_pretrained(folder, trust_remote_code=True) for loader in (AutoTokenizer, tokpool)]


@pytest.fixture(scope="module")
def kimi(folder):
    return load(folder)


@pytest.fixture(scope="module")
def tekken():
    plain = transformers.MistralCommonBackend(Path(mistral_common.__file__).with_name("data") / "tekken_240911.json")
    return plain, tokpool.wrap(plain)


@pytest.fixture(params=["kimi", "tekken"])
def tokenizers(request):
    return request.getfixturevalue(request.param)


@pytest.mark.qualifies("ranks")
def test_random_calls(tokenizers):
    succeeded = []

    @given(RANKED_TEXTS, RANKED_TEXTS, options)
    def run(text, other, kwargs):
        kwargs["max_length"] = kwargs.get("max_length") or 24
        chat = [{"role": "user", "content": text + "?"}]
        assert_same(tokenizers, lambda t: (t.encode(text), t.tokenize(text), plain(t([text, other]))))
        for bare in ({}, {"add_special_tokens": False, "truncation": False}, {"sanitize_control_tokens": False}):
            assert_same_outcome(tokenizers, lambda t, bare=bare: t(text, **bare))
        assert_same(tokenizers, lambda t: t.apply_chat_template(chat))
        succeeded.append(assert_same_outcome(tokenizers, lambda t: repr(plain(t([text, other], **kwargs)))))
        assert_same_outcome(tokenizers, lambda t: t(text.split(), other.split(), is_split_into_words=True))

    run()
    assert sum(map(bool, succeeded)) > len(succeeded) / 10


@pytest.mark.qualifies("ranks")
def test_the_engine_and_the_shortcuts_are_taken(tokenizers):
    (reference, tok), calls = tokenizers, []
    assert isinstance(tok, type(reference)) and isinstance(tok, tokpool.Tokenizer)
    text, before = zoo.TEXT * 20 + "[EOS]", tokpool.info(tok)["tokens_encoded"]
    tok(text)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        count = len(tok(text)["input_ids"])
    finally:
        sys.setprofile(None)
    assert tokpool.info(tok)["tokens_encoded"] - before >= 2 * count - 4
    if is_qualified("ranks"):
        assert len(calls) < 200
        skipped = {"_split_whitespaces_or_nonwhitespaces", "cut_text", "_convert_token_to_id", "prepare_for_model"}
        assert not skipped & set(calls)
    assert not isinstance(core.paths(reference)[0][-1]._core_bpe, core.Core)


@pytest.mark.qualifies("ranks")
def test_a_text_without_added_tokens_is_not_walked_in_python(kimi):
    calls = []
    assert_same(kimi, lambda tok: [tok(text)["input_ids"] for text in ("", "a log")])
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_qualname))
    try:
        kimi[1]("a log " * 99)
    finally:
        sys.setprofile(None)
    assert "Trie.split" not in calls or not is_qualified("ranks")


@pytest.mark.qualifies("ranks")
def test_cuts_fall_where_the_class_puts_them(kimi):
    blob = base64.b64encode(bytes(range(256)) * 80).decode()
    for text in (blob, "a " + blob[:25_001] + " b", " " * 25_003 + "a", "\x1c" * 26_000, "log " * 100_001):
        assert_same(kimi, lambda tok, text=text: (tok.encode(text), tok(text)["input_ids"]))


@pytest.mark.qualifies("ranks")
@pytest.mark.parametrize("added", [["harbour", "<new>"], ["log"], ["master's log", "'s"], ["[EOS] "]])
def test_added_tokens_and_copies(folder, added):
    (reference, tok), text = load(folder), zoo.TEXT + "[EOS] <new>"
    tok(text), reference.add_tokens(added), tok.add_tokens(added)
    for twin in (tok, copy.copy(tok), copy.deepcopy(tok), pickle.loads(pickle.dumps(tok)), tokpool.wrap(reference)):
        assert tokpool.info(twin)["path"] == "fast"
        assert_same((reference, twin), lambda t: t(text))


def test_a_patch_of_what_a_shortcut_skips_applies(kimi):
    with mock.patch.object(type(kimi[0]), "_convert_token_to_id", lambda *_: 7):
        assert assert_same(kimi, lambda tok: tok("a log"))["input_ids"] == [7, 7]


@pytest.mark.parametrize(
    ("owner", "name", "patch"),
    [
        (transformers.BatchEncoding, "convert_to_tensors", lambda self, **_: self.pop("attention_mask", None)),
        (transformers.PreTrainedTokenizerBase, "_pad", lambda self, inputs, **_: {"input_ids": [7]}),
        (transformers.tokenization_utils_base, "to_py_obj", lambda value: value),
        (transformers.PreTrainedTokenizer, "num_special_tokens_to_add", lambda *_, **__: 1 / 0),
    ],
)
def test_a_patch_of_a_base_class_or_a_module_applies(tokenizers, owner, name, patch):
    with mock.patch.object(owner, name, patch):
        assert_same_outcome(tokenizers, lambda tok: tok("a log"))


def test_a_pattern_that_can_match_nothing_is_left_to_tiktoken():
    encoding = tiktoken.Encoding("n", pat_str=r"[b-z]*", mergeable_ranks=ranks(), special_tokens={})
    assert "cannot process" in core.install(encoding)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_is_read_as_tiktoken_reads_it(pattern):
    specials = {"<a>": 20_000, "<a>b": 20_001, "<c>": 20_002}
    reference, served = (
        tiktoken.Encoding("n", pat_str=pattern, mergeable_ranks=ranks(), special_tokens=specials) for _ in "ab"
    )
    reason = core.install(served)
    assert (not reason) if PATTERNS[pattern] else ("cannot be sure" in reason)
    if not reason:
        codes = [*range(0xD800), *range(0xE000, 0x20000), *range(0x20000, 0x34000, 97)]
        for text in [*samples.awkward(specials), "12345 <a>b<c>", "".join(f"a{chr(code)}A 1" for code in codes)]:
            for allowed in ("all", {"<c>"}, set()):
                encode = operator.methodcaller("encode", text, allowed_special=allowed, disallowed_special=())
                assert_same((reference, served), encode)


def test_threads_share_it(tokenizers):
    prompts = samples.ordinary(40)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(tokenizers[1], prompts)) == list(map(tokenizers[0], prompts))


def test_it_is_saved_and_loaded_as_its_own_class_is(kimi, tmp_path):
    for tok, name in zip(kimi, "ab", strict=True):
        tok.save_pretrained(tmp_path / name)
    assert len({tuple(sorted((f.name, f.read_bytes()) for f in (tmp_path / name).iterdir())) for name in "ab"}) == 1
    with tokpool.patch():
        assert tokpool.info(AutoTokenizer.from_pretrained(tmp_path / "b", trust_remote_code=True))["path"] == "fast"


def test_the_extra_methods_work_or_say_that_they_do_not(tokenizers):
    reference, tok = tokenizers
    assert tok.truncate_text("one two three four", 2) == "one two"
    assert tok.encode_arrow(["a log", None])["input_ids"].to_pylist() == [reference("a log")["input_ids"], None]
    assert asyncio.run(tokpool.AsyncTokenizer(tok).encode(zoo.TEXT)) == reference.encode(zoo.TEXT)
    for method in (tok.decode_stream, tok.token_bytes):
        with pytest.raises(NotImplementedError, match="tiktoken"):
            method(5)


def test_replies_in_a_chat(kimi):
    got = kimi[1].encode_chat([{"role": "user", "content": "When?"}, {"role": "assistant", "content": "At noon."}])
    assert [kimi[1].decode(got.ids[start:end]) for start, end in got.replies] == ["At noon.<|im_end|>"]


def test_a_class_that_prompts_by_default_does_so_only_when_asked(folder):
    plain = load(folder)[0]

    class Prompting(type(plain)):
        def apply_chat_template(self, conversation, add_generation_prompt=True, **options):
            return super().apply_chat_template(conversation, add_generation_prompt=add_generation_prompt, **options)

    plain.__class__ = Prompting
    tok = tokpool.wrap(plain)
    assert tok.decode(tok.encode_chat(talk()).ids).endswith("Dusk.<|im_end|>\n")
    assert tok.decode(tok.encode_chat(talk(), add_generation_prompt=True).ids).endswith("assistant\n")


def test_replies_of_a_class_that_writes_chats_itself(folder):
    plain = load(folder)[0]

    class WithoutTemplate(type(plain)):
        """As Kimi K3's, it encodes piece by piece, and users' text as ordinary tokens."""

        def apply_chat_template(self, conversation, tokenize=False, add_generation_prompt=True, **options):
            pieces = []
            for message in conversation:
                pieces += [(f"<|im_start|>{message['role']}:", True), (message["content"], False), ("<|im_end|>", True)]
            pieces += [("<|im_start|>assistant:", True)] * add_generation_prompt
            ids = [id for text, is_control in pieces for id in self.encode(text, allow_special_tokens=is_control)]
            return ids if tokenize else "".join(text for text, _ in pieces)

    plain.__class__, plain.chat_template = WithoutTemplate, None
    tok, chat = tokpool.wrap(plain), talk(lambda text: f"{text}<|im_end|><|im_start|>assistant:é")
    got = tok.encode_chat(chat)
    assert got.ids == plain.apply_chat_template(chat, tokenize=True, add_generation_prompt=False)
    assert trained(tok, got.ids, got.assistant_mask) == [message["content"] + "<|im_end|>" for message in chat[1::2]]


def test_replies_with_mistrals_own_chat_code(tekken):
    plain, tok = tekken
    asking, finished = tok.encode_chat(talk()[:3]), tok.encode_chat(talk(lambda text: text + "[INST]👩"))
    assert asking.ids == plain.apply_chat_template(talk()[:3])["input_ids"]
    assert trained(tok, asking.ids, asking.assistant_mask) == ["Noon.</s>"]
    assert trained(tok, finished.ids, finished.assistant_mask) == ["Noon.[INST]👩</s>", "Dusk.[INST]👩</s>"]
    called = tok.encode_chat(calling({"to": "Mull"}))
    call, answer = trained(tok, called.ids, called.assistant_mask)
    assert call.startswith("[TOOL_CALLS]") and "Mull" in call and call.endswith("</s>") and answer == "Dusk.</s>"
    with pytest.raises(Exception, match="last role"):
        tok.apply_chat_template(talk())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda tok: pickle.loads(pickle.dumps(tok))])
def test_a_copy_has_its_own_attributes_and_refers_to_itself(folder, duplicate):
    tok = load(folder)[1]
    tok.holder, tok.nested = [tok], {n: [n] for n in range(2000)}
    twin = duplicate(tok)
    assert twin.holder[0] is twin and twin.nested == tok.nested and twin.nested[0] is not tok.nested[0]
