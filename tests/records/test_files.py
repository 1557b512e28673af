"""The files that the commands read."""

import bz2
import csv
import functools
import gzip
import io
import json
import lzma
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokpool._cli.check import own_prompts
from tokpool._cli.check.own_prompts import OwnPrompts
from tokpool._errors import CommandError
from tokpool._records import batch, files
from tokpool._records.keys import Choice
from tokpool._records.prompts import Chat, text_of

pytestmark = pytest.mark.slow

LINES = ["Où est la gare?", "  indented\u2028line ", "语言"]
MESSAGES = [{"role": "user", "content": LINES[2]}]
CHAT = Chat(MESSAGES, {"add_generation_prompt": True})
RECORDS = [{"text": LINES[0]}, {"prompt": LINES[1], "id": 7}, {"messages": MESSAGES}]
JSONL = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
CELLS = ['Two lines,\n"quoted"; or\tnot | so', "One", "text"]


@pytest.fixture
def read(tmp_path):
    def read(name, data, field=None):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return OwnPrompts.of([tmp_path / name], Choice(field)).prompts

    return read


def table(rows, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows(rows)
    return out.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n\n"])
def test_files_as_people_save_them(encoding, end, read):
    for name, lines, want in [
        ("a.txt", LINES, LINES),
        ("a", JSONL, [*LINES[:2], CHAT]),
        ("a.json", json.dumps(RECORDS, indent=1).split("\n"), [*LINES[:2], CHAT]),
        ("a.csv", ["id,text", *(f"1,{line}" for line in LINES)], LINES),
    ]:
        for start in ("", end):
            assert read(name, (start + end.join(lines) + end).encode(encoding)) == want


def test_a_request_is_kept_whole(read):
    tools = [{"type": "function"}]
    body = {"model": "m", "messages": MESSAGES, "tools": tools, "chat_template_kwargs": {"enable_thinking": False}}
    turns = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Ho"}]
    records = [
        {"custom_id": "1", "body": body},
        {"body": {"input": ["a", "b"]}},
        {"prompt": "its first turn", "messages": MESSAGES, "continue_final_message": True},
        {"conversations": turns, "system": "Be brief.", "tools": json.dumps(tools)},
    ]
    assert read("a.json", json.dumps(records)) == [
        Chat(MESSAGES, CHAT.options | {"tools": tools, "enable_thinking": False}),
        "a",
        "b",
        Chat(MESSAGES, {"add_generation_prompt": False, "continue_final_message": True}),
        Chat([{"role": "system", "content": "Be brief."}, *turns], CHAT.options | {"tools": tools}),
    ]


def test_an_odd_record_is_counted_and_passed_over(tmp_path):
    odd = [{"messages": []}, {"input": [1, 2]}, {"input": [{"type": "function_call_output", "output": "2"}]}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, [*odd, {"input": ""}, {"text": "a"}])))
    found = OwnPrompts.of([tmp_path / "a.jsonl"], Choice())
    assert (found.prompts, found.skipped, "line 1" in found.first_skipped) == (["a"], 4, True)


def test_compressed_files_and_parquet_are_read(read):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table({"text": LINES}), sink := pa.BufferOutputStream())
    assert read("a.parquet", sink.getvalue().to_pybytes()) == LINES
    codecs = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    for suffix, pack in (codecs | {"zst": lambda data: pa.compress(data, "zstd", asbytes=True)}).items():
        assert read(f"a.jsonl.{suffix}", pack("\n".join(JSONL).encode())) == [*LINES[:2], CHAT]
        assert read(f"a.csv.{suffix}", pack(table([["text"], *zip(CELLS)]).encode("utf-16"))) == CELLS


@given(st.lists(st.text(min_size=1) | st.just(MESSAGES), min_size=1, max_size=9), st.integers(1, 60), st.data())
def test_json_is_the_same_however_it_is_laid_out_and_cut(read, values, size, data):
    records = [{"n": [1.5e10, None], "text" if isinstance(value, str) else "messages": value} for value in values]
    indent, joint = data.draw(st.sampled_from([None, 0, 2])), data.draw(st.sampled_from([None, "", "\n", " \n\n"]))
    dump = functools.partial(json.dumps, indent=indent, ensure_ascii=data.draw(st.booleans()))
    with mock.patch.object(batch, "SIZE", size):
        found = read("a.json", dump(records) if joint is None else joint.join(map(dump, records)))
    assert found == [value if isinstance(value, str) else CHAT for value in values]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.csv", "a.txt", "a.parquet"])
def test_a_file_comes_in_batches_of_a_bounded_size(name, tmp_path, monkeypatch):
    path, records = tmp_path / name, [{"text": "barge " * 200}] * 3000
    written = {".json": json.dumps(records), ".jsonl": "\n".join(map(json.dumps, records))}
    path.write_text(written.get(path.suffix, "text\n" * (name == "a.csv") + "".join(f"{r['text']}\n" for r in records)))
    if name == "a.parquet":
        pytest.importorskip("pyarrow.parquet").write_table(
            pytest.importorskip("pyarrow").Table.from_pylist(records), path
        )
    monkeypatch.setattr(batch, "SIZE", 100_000)
    monkeypatch.setattr(batch, "LONGEST_RECORD", 400_000)
    sizes = [len(each.records) for each in files.batches(path, Choice())]
    assert sum(sizes) == 3000 and max(sizes) < 400


def test_a_record_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(batch, "SIZE", 100)
    monkeypatch.setattr(batch, "LONGEST_RECORD", 1000)
    for name in ("a.txt", "a.jsonl"):
        with pytest.raises(CommandError, match=r"line 2: .* longer than"):
            read(name, '"a"\n"' + "a" * 9000)


def test_of_many_prompts_an_even_sample_is_kept(read, monkeypatch):
    monkeypatch.setattr(own_prompts, "_MOST_CHARS", 9000)
    assert read("a.txt", "\n".join(map(str, range(1000)))) == list(map(str, range(0, 1000, 32)))


def test_a_field_picks_the_key(read):
    assert read("a.jsonl", '{"text": "a", "question": "b"}\n{"body": {"question": "c"}}', "question") == ["b", "c"]
    assert read("a.txt", '{"body": "a"}', "body") == ["a"]


def test_text_that_only_starts_like_json_is_text(read):
    assert read("a", "[INST] Hi\n{name} is") == ["[INST] Hi", "{name} is"]


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize("above", [[], [["Prompts, March"], []], [["Export", "", ""], ["", "", ""]]])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_tables_as_spreadsheets_save_them(delimiter, above, quoting, read):
    def saved(name):
        rows = [[1, CELLS[0], ""], [], ["", "", ""], [2, CELLS[1], "a, b"], [3, " "], [4, CELLS[2]], ["Total"]]
        return table([*above, ["id", name, "note"], *rows], delimiter=delimiter, quoting=quoting)

    assert read("a.csv", saved(" Prompt ")) == read("a.txt", saved("Question"), "question") == CELLS
    with pytest.raises(CommandError, match=r"pick one of 'id', 'Question', 'note' with --field"):
        read("a.csv", saved("Question"))


def test_other_tables(read):
    assert read("a.csv", "text\none\nInput; output\nText, in short") == ["one", "Input; output", "Text, in short"]
    assert read("a.csv", "Prompt\nid;prompt\n1;Hi, you") == ["Hi, you"]
    assert read("a.csv", "text\nHi, you\nthere") == ["Hi, you", "there"]
    assert read("a.csv", 'id, text\n1, "Hi, you"') == ["Hi, you"]
    assert read("a.tsv", 'id\ttext\n1\t"Hi," she said\n2\t6" nails') == ['"Hi," she said', '6" nails']
    assert read("a.csv", table([["messages", "tools"], [json.dumps(MESSAGES), ""]])) == [CHAT]
    assert read("a.csv", table([["text"], ["a" * 200_000]])) == ["a" * 200_000]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b",}', "line 3: not JSON"),
        ("a.jsonl", b'{"text": "a"\n{"text": "b"}', "line 1: not JSON"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b"}', 'line 2: expected an object with "text".*--field.* body'),
        ("a.json", b'[{"text": 5}]', 'item 1: "text" must be a string, not int'),
        ("a.jsonl", b'{"messages": ["hi"]}', 'line 1: "messages" must be a list of objects'),
        ("a.jsonl", b'{"text": "\\ud83e"}', "line 1: .* surrogate"),
        ("a.jsonl", b'{"text": "a"}\r\n{"text": "caf\xe9"}', "line 2: byte 0xE9 is not valid UTF-8"),
        pytest.param("a.jsonl", b"[" * 200_000, "line 1: .* too deep", id="deep"),
        ("a.jsonl", b"\n \n", "no prompts"),
        *(("a.txt", b"hello, you\n"[:at] + b"\0" + b"hello, you\n"[at:], "line 1: it has a NUL") for at in range(7)),
        ("a.csv", b"id,text\n", "no prompts"),
        ("a.txt", "语言\nor not".encode("utf-16-le"), "save the file as UTF-8"),
        ("a.csv", b"id,text\n1,Hi, you", "line 2: it has 3 cells and the header 2"),
        ("a.csv", b'id,text\n1,"Hi\n2,you', "line 2: a quote is not closed"),
        ("a.csv", b"text,Text\na,b", 'line 1: two columns are named "text"'),
        ("a.json", b'[{"text": "a"}\n{"text": "b"}]', "line 2: .* no comma"),
        ("a.json", b'[{"text": "a"},\n', "ends inside an array"),
        ("a.jsonl.gz", gzip.compress(b'{"text": "a"}\n' * 99, mtime=0)[:-9], "ended before"),
        ("a.jsonl.xz", lzma.compress(b"a")[:12] + b"x" * 2000, "Corrupt"),
        ("a.parquet", b"text", "no Parquet file"),
    ],
)
def test_a_bad_file_gets_the_line_and_the_cause(name, data, message, read):
    with pytest.raises(CommandError, match=message):
        read(name, data)


def test_the_text_parts_of_a_message_are_compared():
    parts = [{"type": "image_url"}, {"type": "text", "text": "What is it?"}]
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": parts}, {"role": "assistant"}]
    assert text_of(Chat(chat, {})) == "Be brief.\nWhat is it?"
