"""Random texts, inputs and options."""

import zoo
from hypothesis import strategies as st
from tokpool._cli.check import samples

PIECES = [*samples._AWKWARD, *samples._SENTENCES, *zoo.TEXT.split(), "<s>", "</s>", "<mask>", "[SEP]", "<|endoftext|>"]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=6).map("".join)
short_texts = texts.map(lambda text: text[:40])
words = st.lists(short_texts, min_size=1, max_size=3)
flags = st.sampled_from([None, True, False])
options = st.fixed_dictionaries(
    {},
    optional={
        "add_special_tokens": st.booleans(),
        "truncation": st.sampled_from([None, False, True, "only_first", "only_second", "do_not_truncate"]),
        "max_length": st.sampled_from([None, 0, 1, 2, 7, 8, 16, 64]),
        "stride": st.sampled_from([0, 0, 1, 5]),
        "padding": st.sampled_from([False, True, "longest", "max_length", "do_not_pad"]),
        "padding_side": st.sampled_from([None, "left", "right"]),
        "pad_to_multiple_of": st.sampled_from([None, None, 8]),
        "return_tensors": st.sampled_from([None, "np"]),
        "return_overflowing_tokens": st.sampled_from([False, False, True]),
        "split_special_tokens": flags,
        **{f"return_{key}": flags for key in ("offsets_mapping", "special_tokens_mask", "length")},
        **{f"return_{key}": flags for key in ("token_type_ids", "attention_mask")},
    },
)
batches = st.lists(st.tuples(short_texts, short_texts), min_size=1, max_size=3)
inputs = st.one_of(
    st.tuples(st.tuples(texts), st.just(False)),
    st.tuples(st.tuples(short_texts, short_texts), st.just(False)),
    st.tuples(st.tuples(st.lists(texts, min_size=1, max_size=3)), st.just(False)),
    st.tuples(batches.map(lambda pairs: tuple(zip(*pairs, strict=True))), st.just(False)),
    st.tuples(st.tuples(batches), st.just(False)),
    st.tuples(
        st.tuples(words) | st.tuples(words, words) | st.tuples(st.lists(words, min_size=1, max_size=2)), st.just(True)
    ),
)
