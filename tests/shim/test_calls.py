"""The calls that programs make beside a plain encode are native and exact, and the others are counted."""

import copy
import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokpool
import zoo
from same import assert_same, is_native, is_qualified, plain, qualifies
from tokenizers import AddedToken, processors
from transformers import PreTrainedTokenizerFast

WINDOWS = {"truncation": "only_second", "max_length": 24, "stride": 4, "return_overflowing_tokens": True}
IDS = [70, 71, 2, 72, 80, 90]


def windows(tok):
    out = tok("who?", zoo.TEXT, padding="max_length", return_offsets_mapping=True, **WINDOWS)
    return plain(out), [(out.sequence_ids(i), out.word_ids(i)) for i in range(len(out["input_ids"]))]


CALLS = {
    "tokenize": lambda t: t.tokenize(zoo.TEXT + t.pad_token, "b", add_special_tokens=True, truncation=True),
    "offsets": lambda t: t(zoo.TEXT, return_offsets_mapping=True),
    "word ids": lambda t: t(zoo.TEXT.split(), is_split_into_words=True).word_ids(),
    "windows": windows,
    "pairs": lambda t: t([("a", "b c"), ["d", zoo.TEXT]], padding=True, return_tensors="np"),
    "targets": lambda t: [plain(t(text, text_target=["b c", "d"], padding=True)) for text in (None, ["a", "b"])],
    "positional": lambda t: t.encode(zoo.TEXT, None, False, False, True, 5, return_tensors="np"),
    "ignored keywords": lambda t: (t.encode("a", images=None), t.decode(IDS, spaces_between_special_tokens=True)),
    "flat batch": lambda t: t.batch_decode(IDS, True),
    "rows of arrays": lambda t: t.batch_decode([np.array(IDS), np.array(IDS[:2])]),
    "ids to tokens": lambda t: [
        t.convert_ids_to_tokens(ids, skip) for ids in (7, 10**7, [*IDS, 10**7]) for skip in (False, True)
    ],
    "tokens to ids": lambda t: [
        t.convert_tokens_to_ids(tokens) for tokens in ("a", "no such", ("a", "no such", t.pad_token))
    ],
    "tokens to string": lambda t: [
        t.convert_tokens_to_string(tokens) for tokens in (t.tokenize(zoo.TEXT), ["no such"], [])
    ],
    "special tokens": lambda t: (
        t.pad_token_id,
        t.cls_token,
        t.all_special_ids,
        t.all_special_tokens,
        t.special_tokens_map,
    ),
    "extra tokens": lambda t: (t.extra_special_tokens, t.extra_special_tokens_ids),
    "sizes": lambda t: (len(t), t.vocab_size, t.num_special_tokens_to_add(pair=True)),
    "vocabulary": lambda t: (t.get_vocab(), t.vocab, list(t.get_added_vocab().items()), t.added_tokens_decoder),
}


def group_of(call):
    if call in ("flat batch", "rows of arrays", "ignored keywords"):
        return "decoding"
    return "look-ups" if list(CALLS).index(call) >= list(CALLS).index("ids to tokens") else "encoding"


@pytest.mark.parametrize("name", ["gpt2", "roberta", "bert", "t5", "mistral", "llama2", "word suffix", "dropout"])
@pytest.mark.parametrize("call", [pytest.param(call, marks=pytest.mark.qualifies(group_of(call))) for call in CALLS])
def test_a_call_is_exact_and_native(name, call):
    tokenizers = zoo.pair(name)
    # The first call may go to transformers, which logs a warning once.
    assert_same(tokenizers, CALLS[call])
    before = tokpool.info(tokenizers[1])["slow_calls"]
    assert_same(tokenizers, CALLS[call])
    if is_qualified(group_of(call), "encoding"):
        assert is_native(lambda: CALLS[call](tokenizers[1]))
        assert tokpool.info(tokenizers[1])["slow_calls"] == before


@pytest.mark.qualifies("decoding")
@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("asked", [{}, *({"clean_up_tokenization_spaces": value} for value in (None, False, True))])
@pytest.mark.parametrize("name", ["bert", "gpt2", "t5"])
def test_cleaning_up_spaces(name, asked, own):
    tokenizers = [copy.copy(tok) for tok in zoo.pair(name)]
    ids = tokenizers[0].encode("it ' s a . b , do n't ! I 'm 've 're ?  . '  ' ; :")
    for tok in tokenizers:
        tok.clean_up_tokenization_spaces = own
    for _ in range(2):
        assert_same(
            tokenizers, lambda t: (t.decode(ids, **asked), t.decode([ids], **asked), t.batch_decode([ids], **asked))
        )


@pytest.mark.parametrize(
    "steps",
    [
        lambda: [processors.RobertaProcessing(("</s>", 2), ("<s>", 1)), processors.ByteLevel(trim_offsets=True)],
        lambda: [processors.BertProcessing(("</s>", 2), ("<s>", 1)), processors.ByteLevel(trim_offsets=True)],
        lambda: [zoo.template("<s> $A </s>", "$B:2 <s> $A:1 $B:0"), processors.ByteLevel(trim_offsets=True)],
        lambda: [zoo.template("$A:1 $A", "$B:2 </s> $A:1")],
    ],
)
@pytest.mark.parametrize("add", [False, True])
def test_windows_and_offsets_under_unusual_templates(steps, add):
    tokenizers = zoo.fresh_pair("prefix space")
    for tok in tokenizers:
        tok.backend_tokenizer.post_processor = processors.Sequence(steps())
        tok.add_tokens([AddedToken("log", lstrip=True, rstrip=True)])
    options = WINDOWS | {"return_offsets_mapping": True, "return_token_type_ids": True, "add_special_tokens": add}
    for texts, truncation in [((" a", zoo.TEXT), "only_second"), ((zoo.TEXT, " a"), "only_first"), ((zoo.TEXT,), True)]:

        def call(tok, texts=texts, truncation=truncation):
            out = tok(*texts, **options | {"truncation": truncation})
            return plain(out), [(out.sequence_ids(i), out[i].sequence_ids) for i in range(len(out["input_ids"]))]

        assert assert_same(tokenizers, call)


def test_results_are_the_callers_to_change():
    reference, tok = zoo.pair("qwen")
    for read in (lambda t: t.get_vocab(), lambda t: t.get_added_vocab(), lambda t: t.all_special_ids):
        read(tok).clear()
        assert read(tok) == read(reference)
    next(iter(tok.added_tokens_decoder.values())).special = True
    assert tok.added_tokens_decoder == reference.added_tokens_decoder


@qualifies("unbatching")
@pytest.mark.parametrize("options", [{}, {"skip_special_tokens": True}, {"clean_up_tokenization_spaces": True, "x": 1}])
def test_a_list_goes_straight_to_an_unknown_decode(options):
    class Telling(PreTrainedTokenizerFast):
        def _decode(self, *args, **kwargs):
            return repr((args, sorted(kwargs.items()), kwargs["token_ids"] is ids))

    ids, reference = list(range(40)), Telling(tokenizer_object=zoo.SHAPES["qwen"][1]())
    tokenizers = reference, tokpool.wrap(reference)
    for given in (ids, [ids, ids] * 9, [*ids, True], tuple(ids)):
        assert_same(tokenizers, lambda t, given=given: t.decode(given, **options))
    assert is_native(lambda: tokenizers[1].decode(ids, **options))


def test_work_is_counted_exactly_under_threads():
    _, tok = zoo.fresh_pair("qwen")
    ids = tok.encode(zoo.TEXT)

    def work(_):
        tok([zoo.TEXT] * 2), tok.decode(ids), tok.encode(zoo.TEXT), repr(tok)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(200)))
    counts = [tokpool.info(tok)[name] for name in ("texts_encoded", "tokens_encoded", "tokens_decoded")]
    assert counts == [601, 601 * len(ids), 200 * len(ids)]


@qualifies(needs=("encoding", "padding", "decoding"))
def test_slow_calls_are_counted_by_their_reason():
    _, tok = zoo.fresh_pair("qwen")
    assert not hasattr(tok, "no_such_attribute")
    tok("a", tokenizer_kwargs={}), tok.pad({"input_ids": [5]}), tok.pad({"input_ids": [5]})
    tok._decode = tok._decode
    tok.decode([5]), tok.encode("a")
    assert tokpool.info(tok)["slow_calls"] == {
        "__call__: its arguments have no native form": 1,
        "decode: the tokenizer overrides _decode": 1,
        "pad: its arguments have no native form": 2,
    }


def test_leaving_the_fast_path_is_logged_once(caplog):
    with caplog.at_level(logging.WARNING, "tokpool"):
        _, tok = zoo.fresh_pair("qwen")
        assert not caplog.messages
        tok.backend_tokenizer.model.dropout = 0.5
        tok.encode("a"), tok.add_tokens(["<new>"]), copy.deepcopy(tok).encode("a")
        zoo.fresh_pair("python part")
    assert [message.split("because ")[1].split(".")[0] for message in caplog.messages] == [
        "BPE has dropout",
        "its pre_tokenizer is Python code",
    ]


@pytest.mark.parametrize("assign", [setattr, lambda tok, name, value: vars(tok).update({name: value})])
def test_a_lowered_model_max_length_is_warned_about(assign):
    def warned(tok):
        tok.encode(zoo.TEXT)
        before = dict(tok.deprecation_warnings)
        assign(tok, "model_max_length", 3)
        tok.encode(zoo.TEXT)
        return before, tok.deprecation_warnings

    before, after = assert_same(zoo.fresh_pair("gpt2"), warned)
    assert after and not before


def test_offsets_that_are_kept_between_calls_and_those_that_are_not():
    text = f"{zoo.TEXT} {'-' * 70} " * 40
    for shift in ("", "a", ""):
        offsets = assert_same(zoo.pair("gpt2"), lambda t, shift=shift: t(shift + text, return_offsets_mapping=True))
    starts, ends = np.array(offsets["offset_mapping"]).T
    assert starts.max() > 4096 and (ends - starts).max() > 16


def test_the_count_of_a_ready_made_int_survives_taking_it_out_of_a_list():
    tok = zoo.pair("gpt2")[1]
    [id] = tok.encode(" harbour")
    for _ in range(3):
        assert tok.encode(" harbour").pop() is id or sys.version_info >= (3, 15)
    before = sys.getrefcount(id)
    tok.encode(" harbour").pop()
    assert sys.getrefcount(id) == before or sys.version_info < (3, 12)
