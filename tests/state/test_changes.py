"""Changes after loading take effect, as they do in transformers."""

import copy
import gc
import json
import weakref
from unittest import mock

import pytest
import tokpool
import zoo
from same import assert_same, compares, is_native, is_qualified
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from tokpool import _native
from tokpool._state.plan import writes_of

TEXT = "<|endoftext|> The <new> Harbour's LOG, the harbour [MASK] é" + zoo.TEXT


def behaviour(tok):
    ids = tok.encode(TEXT)
    batch = tok([TEXT, "a"], padding=True, truncation=True, max_length=40, return_offsets_mapping=True)
    texts = [tok.decode(ids, skip_special_tokens=skip) for skip in (False, True)]
    return (
        ids,
        dict(batch),
        texts,
        tok.convert_ids_to_tokens(ids),
        len(tok),
        tok.encode(TEXT, split_special_tokens=True),
    )


def test_a_method_of_transformers_that_assigns_a_part_is_one_change():
    def prefixed(tok):
        for language in ("en", "fr", "en"):
            tok.set_prefix_tokens(language, task="transcribe")
            yield tok.encode("a ferry"), tok.backend_tokenizer.encode("a ferry").ids, tok.language

    tokenizers = zoo.fresh_pair("whisper")
    assert "set_prefix_tokens" in writes_of(type(tokenizers[0]))
    english, french, again = assert_same(tokenizers, lambda tok: list(prefixed(tok)))
    assert english == again != french


def test_tokens_that_are_added_one_by_one_are_decoded():
    def added(tok):
        for number in range(9):
            tok.add_tokens([f"<new {number}>"])
            if number % 3 == 2:
                yield tok.decode([*range(len(tok) - 12, len(tok))])

    tokenizers = zoo.fresh_pair("gpt2")
    assert assert_same(tokenizers, lambda tok: list(added(tok)))[-1].endswith("<new 7><new 8>")
    assert tokpool.info(tokenizers[1])["native_decoding"] or not is_qualified("decoding")


def fewer_merges(tok):
    model = json.loads(tok.backend_tokenizer.model.__getstate__())
    tok.backend_tokenizer.model = models.BPE(model["vocab"], [tuple(merge) for merge in model["merges"][:100]])


def another_input_name(tok):
    tok.model_input_names = list(tok.model_input_names)  # it may be the class's own list
    tok("a")
    tok.model_input_names.append("token_type_ids")


def setting(path, value):
    *owners, name = path.split(".")

    def change(tok):
        for owner in owners:
            tok = getattr(tok, owner)
        setattr(tok, name, value() if callable(value) else value)

    return pytest.param(change, id=path)


GPT2_CHANGES = [
    lambda tok: tok.add_tokens(["<new>", "harbour", AddedToken("LOG", lstrip=True, rstrip=True)]),
    lambda tok: tok.add_special_tokens({"pad_token": "<new>", "additional_special_tokens": ["harbour"]}),
    lambda tok: tok.add_tokens(["<|endoftext|>"]),  # listed as ordinary from now on, but still acts as special
    lambda tok: tok.backend_tokenizer.add_tokens(["the"]),
    another_input_name,
    lambda tok: vars(tok).update(padding_side="left", truncation_side="left"),
    fewer_merges,
    setting("add_bos_token", True),
    setting("pad_token_id", 7),
    setting("split_special_tokens", True),
    setting("backend_tokenizer.normalizer", normalizers.Lowercase),
    setting("backend_tokenizer.pre_tokenizer", pre_tokenizers.Whitespace),
    setting("backend_tokenizer.pre_tokenizer.add_prefix_space", True),
    setting("backend_tokenizer.post_processor.trim_offsets", True),
    setting("backend_tokenizer.model.dropout", 1.0),
    setting("_tokenizer.decoder", decoders.Fuse),
    setting("_tokenizer", lambda: Tokenizer.from_str(zoo.pair("smollm2")[0].backend_tokenizer.to_str())),
]


@pytest.mark.parametrize("change", GPT2_CHANGES)
def test_a_change_takes_effect_and_survives_a_copy(change):
    reference, pooled = tokenizers = zoo.fresh_pair("gpt2")
    assert assert_same(tokenizers, behaviour)
    change(reference), change(pooled)
    assert assert_same(tokenizers, behaviour)
    assert assert_same((reference, copy.deepcopy(pooled)), behaviour)


@pytest.mark.parametrize("then_add", [False, True])
@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_normalized_added_token_follows_the_normalizer_as_in_transformers(in_place, lowercase, then_add):
    """One that is assigned renews what the tokens match, and one that is edited does not."""

    def ids(tok):
        return tok.encode("Quayside quayside É é Berth berth"), tok.convert_ids_to_tokens(len(tok) - 2)

    tokenizers = zoo.fresh_pair("bert")
    for tok in tokenizers:
        tok.backend_tokenizer.normalizer.lowercase = not lowercase
        tok.add_tokens(["Quayside", "É"])
    before = assert_same(tokenizers, ids)
    for tok in tokenizers:
        if in_place:
            tok.backend_tokenizer.normalizer.lowercase = lowercase
        else:
            tok.backend_tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
        tok.encode("a call in between")
        tok.add_tokens(["Berth"] * then_add)
    assert assert_same(tokenizers, ids) != before


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize(
    "step", [normalizers.Lowercase, lambda: normalizers.Precompiled((4096).to_bytes(4, "little") + bytes(4097))]
)
def test_a_character_map_that_is_replaced_in_a_sequence(step, keep):
    tokenizers = zoo.fresh_pair("t5")
    for tok in tokenizers:
        tok.backend_tokenizer.normalizer = normalizers.Sequence([tok.backend_tokenizer.normalizer])
    kept = [tok.backend_tokenizer.normalizer for tok in tokenizers if keep]
    before = [assert_same(tokenizers, lambda tok: tok.encode("BARGE ﬁ")) for _ in range(2)]
    for sequence in kept or [tok.backend_tokenizer.normalizer for tok in tokenizers]:
        sequence[0] = step()
    assert assert_same(tokenizers, lambda tok: tok.encode("BARGE ﬁ")) != before[0]


@pytest.mark.parametrize(
    ("part", "key", "step"),
    [
        ("normalizer", "normalizers", {"type": "Lowercase"}),
        ("pre_tokenizer", "pretokenizers", {"type": "Whitespace"}),
        ("post_processor", "processors", {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}),
    ],
)
def test_a_sequence_that_is_taken_out_of_another(part, key, step):
    inner = {"type": "Sequence", key: [step, step]}
    spec = json.loads(zoo.SHAPES["qwen"][1]().to_str()) | {part: {"type": "Sequence", key: [inner, step]}}
    tokenizers = zoo.fresh_pair("qwen")
    for tok in tokenizers:
        setattr(tok.backend_tokenizer, part, getattr(Tokenizer.from_str(json.dumps(spec)), part)[0])
    assert assert_same(tokenizers, behaviour)
    assert not compares(tokenizers[1])


@pytest.mark.parametrize("keep", [False, True])
def test_edits_through_the_instances_dict(keep):
    tokenizers = zoo.fresh_pair("qwen")
    kept = [vars(tok) for tok in tokenizers if keep]
    edits = [
        lambda attributes: setattr(attributes["_tokenizer"], "normalizer", normalizers.Lowercase()),
        lambda attributes: attributes.update(_tokenizer=zoo.SHAPES["mistral"][1]()),
    ]
    for edit in edits:
        before = [assert_same(tokenizers, behaviour) for _ in range(2)]
        for attributes in kept or map(vars, tokenizers):
            edit(attributes)
        assert assert_same(tokenizers, behaviour) != before[0]


def test_a_pattern_that_keeps_only_the_end_of_its_match():
    tokenizers = zoo.fresh_pair("prefix space")
    for tok in tokenizers:
        split = pre_tokenizers.Split(Regex(r"\p{L}+\K|\S{1,3}+"), "isolated")
        tok.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [split, pre_tokenizers.ByteLevel(use_regex=False)]
        )
    assert assert_same(tokenizers, behaviour)


def test_whisper_prefix_tokens():
    tokenizers = zoo.fresh_pair("whisper")
    for language in ("french", "german"):
        for tok in tokenizers:
            tok.set_prefix_tokens(language=language, task="transcribe")
        assert f"<|{language[:2].replace('ge', 'de')}|>" in assert_same(tokenizers, behaviour)[2][0]


@pytest.mark.parametrize(
    ("name", "fetch", "edit"),
    [
        ("qwen", lambda b: b, lambda b: setattr(b, "normalizer", normalizers.Lowercase())),
        ("qwen", lambda b: b, lambda b: setattr(b, "decoder", decoders.Fuse())),
        ("qwen", lambda b: b, lambda b: b.add_tokens(["<new>"])),
        ("qwen", lambda b: b, lambda b: b.add_special_tokens(["he"])),  # it has an id already
        ("qwen", lambda b: b, lambda b: b.add_tokens([AddedToken("barge", lstrip=True)])),  # only its flags change
        ("qwen", lambda b: b, lambda b: Tokenizer.add_tokens(b, ["<new>"])),
        ("qwen", lambda b: b, lambda b: setattr(b, "model", without_a_merge(b.model))),
        ("qwen", lambda b: b.add_tokens, lambda add: add(["LOG"])),
        ("qwen", lambda b: b.model, lambda model: setattr(model, "dropout", 1.0)),
        ("qwen", lambda b: b.pre_tokenizer, lambda steps: setattr(steps[1], "add_prefix_space", True)),
        ("qwen", lambda b: b.pre_tokenizer[1], lambda step: setattr(step, "add_prefix_space", True)),
        ("bert", lambda b: b.normalizer, lambda normalizer: setattr(normalizer, "lowercase", False)),
        ("bert", lambda b: b.decoder, lambda decoder: setattr(decoder, "cleanup", False)),
        (
            "t5",
            lambda b: b,
            lambda b: setattr(b, "normalizer", normalizers.Sequence([b.normalizer, normalizers.Lowercase()])),
        ),
    ],
)
def test_an_edit_through_a_kept_handle_takes_effect(name, fetch, edit):
    tokenizers = zoo.fresh_pair(name)
    handles = [fetch(tok.backend_tokenizer) for tok in tokenizers]
    before = [assert_same(tokenizers, behaviour) for _ in range(2)]
    assert is_native(lambda: tokenizers[1].encode("a"))
    for handle in handles:
        edit(handle)
    assert assert_same(tokenizers, behaviour) != before[0]


def without_a_merge(model):
    """Of the same size and settings, and different in one word only."""
    spec = json.loads(model.__getstate__())
    return models.BPE(spec["vocab"], [tuple(merge) for merge in spec["merges"] if "".join(merge) != "Ġcustoms"])


@pytest.mark.parametrize("name", ["qwen", "bert", "t5"])
def test_comparing_ends_when_the_last_handle_is_dropped(name):
    _, tok = zoo.fresh_pair(name)
    twin = copy.copy(tok)
    for fetch in (lambda b: b, lambda b: b.model, lambda b: b.decoder):
        handle = fetch(tok.backend_tokenizer)
        assert tok.encode("a") == twin.encode("a")
        assert compares(tok)
        del handle
        tok.decode([5])
        assert not compares(tok)


def test_refresh_finds_what_no_comparison_can():
    _, tok = zoo.fresh_pair("qwen")
    backend, before = tok.backend_tokenizer, tok.encode("the customs")
    Tokenizer.add_tokens(backend, ["he"])
    tok.refresh()
    assert tok.encode("the customs") == backend.encode("the customs").ids != before


def test_a_backend_outlives_its_tokenizer_as_an_ordinary_one():
    _, tok = zoo.fresh_pair("qwen")
    backend, shared = tok.backend_tokenizer, weakref.ref(_native.plan(tok).shared)
    del tok
    gc.collect()
    assert (shared(), vars(backend), backend.add_tokens(["<new>"])) == (None, {}, 1)


def test_wrap_is_idempotent_and_leaves_the_original_alone():
    plain = zoo.load("qwen")
    plain("sets truncation", truncation=True, max_length=3)
    before = type(plain), plain.backend_tokenizer.to_str(), repr(plain)
    tok = tokpool.wrap(plain)
    tok.add_special_tokens({"pad_token": "<new>"})
    tok.backend_tokenizer.model.dropout = 0.5
    assert (type(plain), plain.backend_tokenizer.to_str(), repr(plain)) == before
    assert tokpool.wrap(tok) is tok


def test_later_overrides_are_never_bypassed():
    _, tok = zoo.fresh_pair("qwen")
    base, loud, quiet = type(tok), tok.encode("LOG"), tok.encode("log")

    def shouting(self, text, **kwargs):
        return base._tokpool_original._encode_plus(self, text.upper(), **kwargs)

    class Later(base):
        _encode_plus = shouting

    tok.__class__ = Later
    assert tok.encode("log") == loud
    tok.__class__ = base
    with mock.patch.object(base, "_encode_plus", shouting):
        assert tok.encode("log") == loud
    assert tok.encode("log") == quiet
    with mock.patch.object(tok, "_decode", return_value="patched"):
        assert tok.decode(quiet) == "patched"
    assert tok.decode(quiet) == "log"
    assert is_native(lambda: tok.encode("log"))
    assert is_native(lambda: tok.decode(quiet)) == is_qualified("decoding")


def test_dropout_gives_alignments_for_the_ids_it_returned():
    _, tok = zoo.fresh_pair("qwen")
    tok.backend_tokenizer.model.dropout = 0.5
    out = tok(zoo.TEXT)
    assert out.encodings[0].ids == out["input_ids"] != tok.encode(zoo.TEXT)
