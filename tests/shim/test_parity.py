"""Random calls give what transformers gives."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import tokpool
import zoo
from hypothesis import given
from hypothesis import strategies as st
from same import SANITIZING, alignments, assert_same, assert_same_outcome, plain
from strategies import flags, inputs, options, texts
from tokenizers import Encoding
from tokpool._cli.check import samples

pytestmark = pytest.mark.filterwarnings("ignore:`max_length` is ignored")
every_tokenizer = pytest.mark.parametrize("name", zoo.ALL)


def readings(out, row):
    by_token = (out.token_to_chars, out.token_to_word, out.token_to_sequence)
    by_sequence = (out.char_to_token, out.char_to_word, out.word_to_tokens)
    return [[*(f(row, i) for f in by_token), *(f(row, i, s) for f in by_sequence for s in (0, 1))] for i in range(5)]


def compare_call(name, given_inputs, kwargs, side):
    if name == "python part" and zoo.PACKAGE_STOPS:
        kwargs["max_length"] = None  # a listed difference
    args, split = given_inputs
    if kwargs.get("padding") == "max_length" and kwargs.get("max_length") is None:
        kwargs["max_length"] = 24

    def call(tok):
        tok.truncation_side = side
        try:
            out = tok(*args, is_split_into_words=split, **kwargs)
            ids = tok.encode(*args, is_split_into_words=split, **kwargs)
        finally:
            tok.truncation_side = "right"
        # Before any `Encoding` is built, which these would then read.
        rows = range(min(len(out.encodings), 4))
        read = [(out.tokens(i), out.word_ids(i), out.sequence_ids(i), *readings(out, i)) for i in rows]
        return plain(out), plain(ids), out.n_sequences, read, [alignments(encoding) for encoding in out.encodings[:3]]

    return assert_same_outcome(zoo.pair(name), call) is not None


@pytest.mark.qualifies("encoding")
@every_tokenizer
def test_call(name):
    succeeded = []

    @given(inputs, options, st.sampled_from(["left", "right"]))
    def run(given_inputs, kwargs, side):
        succeeded.append(compare_call(name, given_inputs, kwargs, side))

    run()
    assert sum(succeeded) > len(succeeded) / 2


@every_tokenizer
@given(st.lists(texts, min_size=8, max_size=8), st.integers(3, 300), st.sampled_from(["left", "right"]))
def test_truncating_a_long_text(name, parts, max_length, side):
    text = zoo.TEXT.join(parts * 3)

    def call(tok):
        tok.truncation_side = side
        try:
            return tok.encode(text, truncation=True, max_length=max_length)
        finally:
            tok.truncation_side = "right"

    assert_same(zoo.pair(name), call)


@pytest.mark.qualifies("decoding")
@every_tokenizer
@given(texts, st.lists(st.integers(0, 700), max_size=5), st.booleans(), flags)
def test_decode(name, text, extra, skip, clean):
    reference, _ = tokenizers = zoo.pair(name)
    ids = [*reference.encode(text), *extra, len(reference) - 1, len(reference) + 3][len(extra) % 2 :]
    kwargs = {"skip_special_tokens": skip, "clean_up_tokenization_spaces": clean}
    for form in (ids, tuple(ids), ids[0], np.array(ids), [ids, [], ids[:1]], np.array([ids, ids]), []):
        # Whisper refuses a lone id, and so does `batch_decode` in later releases.
        same = assert_same_outcome if type(form) is int else assert_same
        same(tokenizers, lambda tok, form=form: tok.decode(form))
        same(tokenizers, lambda tok, form=form: tok.decode(form, **kwargs))
        same(tokenizers, lambda tok, form=form: tok.batch_decode(form, **kwargs))
    assert_same(tokenizers, lambda tok: tok.convert_ids_to_tokens(ids, skip_special_tokens=skip))


@pytest.mark.qualifies("look-ups", "encoding")
@every_tokenizer
@given(texts)
def test_tokens(name, text):
    def call(tok):
        tokens = tok.tokenize(text)
        return (
            tokens,
            tok.convert_tokens_to_ids([*tokens, text]),
            tok.convert_tokens_to_string(tokens),
            tok.encode(text),
        )

    assert_same(zoo.pair(name), call)


@pytest.mark.qualifies("chats")
@pytest.mark.parametrize("name", ["llama3", "smollm2"])
@given(st.lists(texts, min_size=1, max_size=4), st.sampled_from(SANITIZING))
def test_chat_template(name, turns, sanitize):
    chat = [{"role": ("user", "assistant")[i % 2], "content": f"{turn * 5}<|im_end|>"} for i, turn in enumerate(turns)]
    for length in range(1, len(chat) + 1):
        call = lambda tok, n=length: tok.apply_chat_template(chat[:n], sanitize_control_tokens=sanitize)  # noqa: E731
        assert assert_same(zoo.pair(name), call)


@pytest.mark.qualifies("look-ups")
@every_tokenizer
def test_vocabulary(name):
    def call(tok):
        counts = len(tok), tok.vocab_size, tok.num_special_tokens_to_add(), tok.num_special_tokens_to_add(pair=True)
        return counts, tok.get_vocab(), tok.added_tokens_decoder, tok.all_special_ids, repr(tok)

    assert assert_same(zoo.pair(name), call)


@every_tokenizer
def test_the_path_taken(name):
    assert tokpool.info(zoo.pair(name)[1])["path"] == (zoo.SHAPES[name][0] if name in zoo.SHAPES else "fast")


@pytest.mark.parametrize("name", ["llama3", "bert", "t5", "two digits"])
def test_work_that_is_spread_over_cores(name):
    texts = samples.ordinary(40)
    assert assert_same(zoo.pair(name), lambda tok: tok(texts, padding=True, return_tensors="np"))
    assert assert_same(zoo.pair(name), lambda tok: tok.encode(zoo.TEXT.join(texts)))


@pytest.mark.parametrize("name", ["llama3", "bert", "t5", "qwen"])
@pytest.mark.slow
def test_every_assigned_plane_against_the_installed_package(name):
    """The Rust tests sweep against the crate. The wheel may have been built with other Unicode tables."""
    codes = [*range(0xD800), *range(0xE000, 0x20000), *range(0x20000, 0x34000, 97), *range(0xE0000, 0xE0200)]
    blocks = ["".join(f"a{chr(code)}A " for code in codes[i : i + 512]) for i in range(0, len(codes), 512)]
    reference, pooled = zoo.pair(name)
    for block, want, got in zip(blocks, reference(blocks)["input_ids"], pooled(blocks)["input_ids"], strict=True):
        assert got == want, [hex(ord(c)) for c in block[1::4] if reference.encode(f"a{c}A") != pooled.encode(f"a{c}A")]


def test_a_batch_encoding_pickles_with_real_encodings():
    def call(tok):
        out = tok([zoo.TEXT, "short"], truncation=True, max_length=12, stride=2, padding=True)
        restored = pickle.loads(pickle.dumps(out))
        return type(restored.encodings), [(type(e), alignments(e)) for e in restored.encodings], plain(restored)

    assert assert_same(zoo.pair("bert"), call)


def test_ids_beyond_the_ready_made_ints():
    spec = {"<unk>": 0, "<s>": 1, "</s>": 2, "<pad>": 3, "far": 600_000}
    reference = zoo.from_backend(zoo.Tokenizer(zoo.models.WordLevel(spec, "<unk>")))
    pooled = tokpool.wrap(reference)
    assert pooled.encode("far") == [600_000]
    assert pooled.decode([600_000]) == "far"


@pytest.mark.parametrize("extra", [{}, {"tokenizer_kwargs": {}}], ids=["native", "transformers' code"])
def test_a_whole_row_is_a_real_encoding(extra):
    reference, tok = zoo.fresh_pair("qwen")
    for _ in range(2):
        out = tok("a barge", **extra)
        assert (type(out[0]), list(vars(out))) == (Encoding, list(vars(reference("a"))))
        out[0].pad(9)
        assert out.tokens()[-1] == "[PAD]"


def test_a_text_that_holds_its_own_encoding_is_freed():
    text = type("Text", (str,), {})("a barge")
    text.encoding, alive = zoo.pair("qwen")[1](text), weakref.ref(text)
    assert text.encoding.tokens() == zoo.pair("qwen")[0].tokenize("a barge")
    del text
    gc.collect()
    assert alive() is None


def test_rows_of_one_id_are_a_batch():
    assert len(assert_same(zoo.pair("qwen"), lambda tok: tok.decode([np.array([70]), np.array([71])]))) == 2


@pytest.mark.parametrize("side", ["left", "right"])
def test_overflow_of_a_truncated_text_on_the_general_path(side):
    assert compare_call("dropout", (("'S",), False), {"max_length": 1}, side)
