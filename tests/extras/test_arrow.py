"""`encode_arrow`."""

import itertools
import json
import string
import subprocess
import sys
import types
from unittest import mock

import pandas
import pytest
import tokpool
import zoo
from hypothesis import given
from hypothesis import strategies as st
from masks import bytewise, calling, talk
from same import is_native, qualifies
from strategies import texts
from transformers import PreTrainedTokenizerFast

pa = pytest.importorskip("pyarrow")

from tokpool._extras.columns import texts as text_columns  # noqa: E402
from tokpool._records import prompts  # noqa: E402
from tokpool._records.rows import rows_of  # noqa: E402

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
    "pandas objects": lambda rows: pandas.Series(rows, dtype=object),
    "any producer": lambda rows: types.SimpleNamespace(__arrow_c_stream__=pa.chunked_array([rows]).__arrow_c_stream__),
    "unaligned": lambda rows: unaligned(pa.array(rows, pa.large_string())),
    "json": lambda rows: pa.array([row if row is None else json.dumps(row) for row in rows], pa.json_()),
    "table": lambda rows: pa.table({"id": range(len(rows)), "text": rows}),
    "record batch": lambda rows: pa.record_batch({"prompt": rows}),
    "data frame": lambda rows: pandas.DataFrame({"text": rows}),
    "frame of objects": lambda rows: pandas.DataFrame({"text": rows}, dtype=object),
    "polars frame": lambda rows: pytest.importorskip("polars").DataFrame({"text": rows}),
    "records": lambda rows: [{"text": row} for row in rows],
}


def unaligned(array):
    present, offsets, data = array.buffers()
    return pa.Array.from_buffers(array.type, len(array), [present, pa.py_buffer(b"." + offsets.to_pybytes())[1:], data])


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
    with mock.patch.object(text_columns, "_PIECE_BYTES", 500):
        ids = tok.encode_arrow(rows)["input_ids"]
    assert (ids.to_pylist(), ids.num_chunks > 3) == (expected(reference, rows), True)
    with mock.patch.object(pa, "array", wraps=pa.array) as from_objects:
        assert is_native(lambda: tok.encode_arrow(pa.chunked_array([rows])))
    assert not from_objects.called


def test_a_corpus_gets_a_larger_cache_only_for_new_words_and_the_same_ids():
    reference, tok = zoo.fresh_pair("gpt2")
    before = tokpool.info(tok)["word_cache_bytes"]
    tok.encode_arrow([zoo.TEXT] * (8_000_000 // len(zoo.TEXT)))
    assert tokpool.info(tok)["word_cache_bytes"] == before
    words = map("".join, itertools.product(string.ascii_lowercase, repeat=5))
    rows = [" ".join(itertools.islice(words, 200)) for _ in range(15_000)]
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


def test_records_have_their_own_tools_and_json_keeps_its_nulls():
    source = "{{ tools | tojson }}{% for m in messages %}<{{ m.role }}>{{ m.content }}"
    source += "{{ m.tool_calls | tojson if m.tool_calls }}</s>"
    tok = bytewise(source + "{% endfor %}{{ '<assistant>' if add_generation_prompt }}")[1]
    records = [
        {"messages": calling({key: None, "n": n}), "tools": [{key: None}]} for key, n in (("to", 1), ("day", 1.5))
    ]
    encoded = [tok.encode_chat(record["messages"], tools=record["tools"]) for record in records]
    want = [{"input_ids": each.ids, "assistant_masks": each.assistant_mask} for each in encoded]

    def json_items(key):
        strings = pa.array([list(map(json.dumps, record[key])) for record in records])
        return pa.ListArray.from_arrays(strings.offsets, pa.ExtensionArray.from_storage(pa.json_(), strings.values))

    table = pa.table({key: json_items(key) for key in records[0]})
    for each in (table, records, pandas.DataFrame(records)):
        assert tok.encode_arrow(each).to_pylist() == want
    assert tok.encode_arrow(table[1:]).to_pylist() == want[1:] and tok.encode_arrow(table[:0]).num_columns == 2


def test_any_nesting_of_arrow_gives_pythons_values():
    text = pa.array(["null", '{"a": null}', None], pa.json_())
    inner = pa.StructArray.from_arrays([text, pa.array(["a", None, "a"]).dictionary_encode()], ["json", "word"])
    want = [{"json": None, "word": "a"}, {"json": {"a": None}}, {"word": "a"}]
    assert rows_of(pa.FixedSizeListArray.from_arrays(inner, 1)[1:]) == [[row] for row in want[1:]]
    assert rows_of(pa.LargeListViewArray.from_arrays([2, 0], [1, 2], inner)) == [want[2:], want[:2]]
    maps = pa.MapArray.from_arrays(pa.array([0, 1, None, 3]), ["x", "y", "z"], inner)
    assert rows_of(maps[1:]) == [{"y": want[1], "z": want[2]}, None]


def test_a_prompt_and_a_reply_make_a_chat():
    tok, table = zoo.pair("smollm2")[1], pa.table({"question": ["When?", None], "answer": ["Noon.", None]})
    got = tok.encode_arrow(table, prompt="question", reply="answer")
    assert got["assistant_masks"].to_pylist() == [tok.encode_chat(talk()[:2]).assistant_mask, None]


def test_a_table_of_texts_makes_no_object_for_a_row():
    with mock.patch.object(prompts, "of_record", wraps=prompts.of_record) as looked_at:
        assert len(zoo.pair("qwen")[1].encode_arrow(pa.table({"text": ["a"] * 99, "url": ["b"] * 99}))) == 99
    assert looked_at.call_count == 1


@pytest.mark.parametrize(
    ("column", "options", "kind", "message"),
    [
        (pa.array([1]), {}, TypeError, "int64"),
        ("text", {}, TypeError, "not str"),
        (["a", 1], {}, TypeError, "row 1: expected a str"),
        (["a", "\ud800"], {}, ValueError, "row 1"),
        (pa.table({"input": ["a"], "output": ["b"]}), {}, ValueError, r"row 0: .*prompt=\['input'\], reply='output'"),
        (pa.table({"body": ["a"]}), {}, ValueError, "row 0: .*field=.* body"),
        (pa.table({"body": ["a"]}), {"field": "bdoy"}, ValueError, "no column 'bdoy'"),
        (pa.table({"body": ["a"]}), {"reply": "body"}, TypeError, "both prompt and reply"),
        ([[{"role": "user", "content": "\ud800"}]], {}, Exception, "row 0"),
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
