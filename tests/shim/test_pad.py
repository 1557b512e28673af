"""`pad`, as data collators call it."""

import copy

import numpy as np
import pytest
import zoo
from hypothesis import given
from hypothesis import strategies as st
from same import assert_same, assert_same_outcome, is_native, plain, qualifies
from transformers import BatchEncoding

pytestmark = pytest.mark.filterwarnings("ignore:`max_length` is ignored")

KEYS = ["attention_mask", "token_type_ids", "special_tokens_mask", "labels"]
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "padding": st.sampled_from([True, False, "longest", "max_length", "do_not_pad", "other"]),
        "max_length": st.none() | st.integers(0, 9),
        "pad_to_multiple_of": st.none() | st.integers(0, 4),
        "padding_side": st.sampled_from([None, "left", "right"]),
        "return_attention_mask": st.sampled_from([None, True, False]),
        "return_tensors": st.sampled_from([None, "np"]),
    },
)
ODD = [True, 1.5, -3, 2**70, None, [1], np.int32(4)]


@st.composite
def batches(draw):
    rows = draw(st.lists(st.lists(st.integers(0, 99), max_size=6), max_size=4))
    keys = draw(st.permutations(["input_ids", *draw(st.sets(st.sampled_from(KEYS)).map(sorted))]))
    examples = [{key: list(row) for key in keys} | {"label": len(row)} for row in rows]
    if examples and draw(st.integers(0, 3)) == 0:
        example, key = draw(st.sampled_from(examples)), draw(st.sampled_from(keys))
        row = example[key]
        example[key] = draw(st.sampled_from([tuple(row), np.array(row), row[1:], *([odd, *row[1:]] for odd in ODD)]))
    kind = draw(st.sampled_from([dict, BatchEncoding]))
    if draw(st.booleans()):
        return list(map(kind, examples))
    return kind({key: [example[key] for example in examples] for key in keys})


@pytest.mark.qualifies("padding")
@pytest.mark.parametrize("name", ["bert", "qwen"])
@given(batches(), OPTIONS)
def test_random_batches(name, batch, options):
    def pad(tok):
        given = copy.deepcopy(batch)
        result = tok.pad(given, **options)
        return repr((plain(result), given, getattr(result, "__dict__", {}).keys()))

    assert_same_outcome(zoo.pair(name), pad)


@qualifies("padding")
@pytest.mark.parametrize("tensors", [None, "np"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_collators_call_is_native(side, tensors):
    reference, tok = tokenizers = zoo.fresh_pair("bert")
    reference.padding_side = tok.padding_side = side

    def pad(t, features):
        return t.pad(features, padding=True, max_length=None, pad_to_multiple_of=4, return_tensors=tensors)

    for features in ([reference(text) for text in ("a", zoo.TEXT)], {"input_ids": [[1], [2, 3]], "label": [0, 1]}):
        assert_same(tokenizers, lambda t, features=features: pad(t, features))
        assert is_native(lambda features=features: pad(tok, features))
    with pytest.raises(TypeError, match="truncation"):
        tok.pad({"input_ids": [[1]]}, truncation=True)
