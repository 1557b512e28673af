"""`encode_arrow`."""

import subprocess
import sys
from unittest import mock

import pandas
import pytest
import tokpool
import zoo
from hypothesis import given
from hypothesis import strategies as st
from same import is_native, qualifies
from strategies import texts
from transformers import PreTrainedTokenizerFast

pa = pytest.importorskip("pyarrow")

from tokpool._extras import columns  # noqa: E402

ROWS = ["two barges", None, "", zoo.TEXT, "<|im_end|> é", "two barges"]
OPTIONS = st.fixed_dictionaries(
    {},
    optional={"add_special_tokens": st.booleans(), "split_special_tokens": st.booleans()},
).flatmap(lambda some: st.sampled_from([some, some | {"truncation": True, "max_length": 7}]))
COLUMNS = {
    "list": list,
    "string": pa.array,
    "large string": lambda rows: pa.array(rows, pa.large_string()),
    "string view": lambda rows: pa.array(rows, pa.string_view()),
    "dictionary": lambda rows: pa.array(rows).dictionary_encode(),
    "slice": lambda rows: pa.array(["before", *rows, "after"])[1:-1],
    "chunks": lambda rows: pa.chunked_array([rows[:2], [], rows[2:]], pa.string()),
    "polars": lambda rows: pytest.importorskip("polars").Series(rows),
    "pandas": lambda rows: pandas.Series(rows),
}


def expected(reference, rows, **options):
    return [None if row is None else reference(row, **options)["input_ids"] for row in rows]


@pytest.mark.parametrize("kind", COLUMNS)
def test_every_kind_of_column(kind):
    reference, tok = zoo.pair("qwen")
    table = tok.encode_arrow(COLUMNS[kind](ROWS))
    assert table.schema == pa.schema({"input_ids": pa.list_(pa.int32())})
    assert table["input_ids"].to_pylist() == expected(reference, ROWS)


@pytest.mark.parametrize("name", ["llama3", "bert", "t5", "python part"])
@given(st.lists(st.none() | texts, max_size=5), OPTIONS)
def test_random_columns(name, rows, options):
    reference, tok = zoo.pair(name)
    got = tok.encode_arrow(pa.array(rows, pa.string()), **options)["input_ids"].to_pylist()
    assert got == expected(reference, rows, **options)


@qualifies("encoding")
def test_a_column_is_encoded_natively_and_in_pieces():
    reference, tok = zoo.pair("qwen")
    rows = [zoo.TEXT[n:] for n in range(40)]
    with mock.patch.object(columns, "_PIECE_BYTES", 500):
        ids = tok.encode_arrow(rows)["input_ids"]
    assert (ids.to_pylist(), ids.num_chunks > 3) == (expected(reference, rows), True)
    with mock.patch.object(pa, "array", wraps=pa.array) as from_objects:
        assert is_native(lambda: tok.encode_arrow(pa.chunked_array([rows])))
    assert not from_objects.called


def test_a_corpus_gets_a_larger_cache_and_the_same_ids():
    reference, tok = zoo.fresh_pair("gpt2")
    rows = [f"{zoo.TEXT} word{n} {'ab' * (n % 40)}" for n in range(2_500_000 // len(zoo.TEXT))]
    before = tokpool.info(tok)["word_cache_bytes"]
    for _ in range(2):
        assert tok.encode_arrow(rows)["input_ids"][::97].to_pylist() == expected(reference, rows[::97])
    assert tokpool.info(tok)["word_cache_bytes"] > before


def test_a_class_that_overrides_encoding():
    class Loud(PreTrainedTokenizerFast):
        def _encode_plus(self, text, **kwargs):
            return super()._encode_plus([row.upper() for row in text], **kwargs)

    reference = Loud(tokenizer_object=zoo.SHAPES["qwen"][1]())
    assert (
        tokpool.wrap(reference).encode_arrow(["a barge"])["input_ids"].to_pylist() == reference(["a barge"]).input_ids
    )


def test_chats_render_as_if_arrow_had_added_no_nulls():
    _, tok = zoo.pair("smollm2")
    template = "{% for m in messages %}<{{ m.role }}{{ m.name if 'name' in m }}>{{ m.content }}.{% endfor %}"
    template += "{{ '<assistant>' if add_generation_prompt }}"
    reply = {"role": "assistant", "content": "Two."}
    chats = [[{"role": "user", "content": "Barges?", "name": "A"}, reply], None, [{"role": "user", "content": "B"}]]
    encoded = [chat and tok.encode_chat(chat, chat_template=template) for chat in chats]
    for column in (chats, pa.array(chats)):
        assert tok.encode_arrow(column, chat_template=template).to_pydict() == {
            "input_ids": [each and each.ids for each in encoded],
            "assistant_masks": [each and each.assistant_mask for each in encoded],
        }
    assert any(encoded[0].assistant_mask)


@pytest.mark.parametrize(
    ("column", "options", "kind", "message"),
    [
        (pa.array([1]), {}, TypeError, "int64"),
        ("text", {}, TypeError, "not str"),
        (["a", 1], {}, TypeError, "row 1: expected a str"),
        (["a", "\ud800"], {}, ValueError, "row 1"),
        (["a"], {"padding": True}, TypeError, "padding"),
        (pa.array([b"a", None, b"\xff"]).view(pa.string()), {}, ValueError, "row 2.*UTF-8"),
    ],
)
def test_bad_input_is_named(column, options, kind, message):
    with pytest.raises(kind, match=message):
        zoo.pair("qwen")[1].encode_arrow(column, **options)


@pytest.mark.slow
def test_without_pyarrow_the_error_names_the_extra():
    code = "import sys, tokpool; assert 'pyarrow' not in sys.modules; sys.modules['pyarrow'] = None\n"
    code += "from tokpool._extras.methods import Extras; Extras.encode_arrow(None, [])"
    assert "tokpool[corpus]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
