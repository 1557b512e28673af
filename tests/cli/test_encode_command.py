"""`tokpool encode`."""

import datetime
import errno
import gzip
import json
import os
import shutil
import struct
from pathlib import Path
from unittest import mock

import numpy as np
import pandas
import pytest
import tokpool
import zoo
from masks import calling, say, trained
from same import SANITIZING
from tokpool._cli import arguments

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

from tokpool._cli.encode import journal, outputs  # noqa: E402
from tokpool._records import batch, json_values  # noqa: E402

pytestmark = pytest.mark.slow

TEXTS = [f"{n} {zoo.TEXT[n:]}" for n in range(30)]
LINES = [json.dumps({"id": n, "text": text}, ensure_ascii=False) for n, text in enumerate(TEXTS)]
PLAIN = "\n".join(LINES).encode()
STORED = Path(__file__).parents[1] / "data"
CHAT = [say("user", "Barges?"), say("assistant", "Two.")]


@pytest.fixture
def encode(tmp_path, capsys, monkeypatch):
    """Writes the files that it is given bytes for, and returns the exit status and what was printed."""

    def encode(files, *flags, model="smollm2"):
        for name, data in files.items():
            if data is not None:
                (tmp_path / name).parent.mkdir(exist_ok=True)
                (tmp_path / name).write_bytes(data)
        status = arguments.main(["encode", zoo.HUB[model], *files, "--output", "out", *flags])
        return status, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(batch, "SIZE", 1000)
    threads = tokpool.configure()["threads"]
    yield encode
    tokpool.configure(threads=threads)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def decoded():
    """Each row's text, and what is trained of it."""
    tok, rows = zoo.pair("smollm2")[0], pq.read_table("out").to_pylist()
    return [(tok.decode(row["input_ids"]), trained(tok, row["input_ids"], row["assistant_masks"])) for row in rows]


def rendered(*messages, **options):
    return zoo.pair("smollm2")[0].apply_chat_template(list(messages), tokenize=False, **options)


def written(column="input_ids"):
    return [pq.read_table(path)[column].to_pylist() for path in sorted(Path("out").glob("*.parquet"))]


def ids(texts, *end):
    return [[*row, *end] for row in zoo.pair("smollm2")[0](texts)["input_ids"]]


def test_every_way_to_save_a_corpus_gives_the_same(encode):
    pq.write_table(
        pa.table({"text": TEXTS, "unused": pa.array([2**62] * 30, pa.timestamp("ms"))}), sink := pa.BufferOutputStream()
    )
    files = {
        "b/part.jsonl": PLAIN,
        "a/part.jsonl": b"\xef\xbb\xbf" + "\r\n\r\n".join(LINES).encode() + b"\r\n",
        "part.jsonl.gz": gzip.compress(PLAIN),
        "part.jsonl.zst": pa.compress(PLAIN, "zstd", asbytes=True),
        "skippable.zst": b"\x50\x2a\x4d\x18\0\0\0\0" + pa.compress(PLAIN, "zstd", asbytes=True),
        "part.parquet": sink.getvalue().to_pybytes(),
        "last.jsonl": b'{"prompt": "one"}',
    }
    status, printed = encode(files)
    assert (status, written()) == (0, [ids(TEXTS)] * 6 + [ids(["one"])]), printed
    assert "181 documents" in printed


def test_chats_get_masks(encode):
    chat = [{"role": "user", "content": "Barges?"}, {"role": "assistant", "content": "Two."}]
    dated = [message | {"at": datetime.datetime(2020, 1, 1)} for message in chat]
    pq.write_table(pa.table({"messages": [dated]}), "c.parquet")
    files = {"empty.jsonl": b"", "a.jsonl": json.dumps({"messages": chat}).encode(), "c.parquet": None}
    assert encode(files, "--append-eos")[0] == 0
    want, eos = zoo.pair("smollm2")[1].encode_chat(chat), zoo.pair("smollm2")[0].eos_token_id
    assert written() == [[], *[[[*want.ids, eos]]] * 2]
    assert written("assistant_masks") == [[], *[[[*want.assistant_mask, 0]]] * 2]


def test_megatron_files(encode):
    assert encode({"a.jsonl": b'{"text": ""}\n' + PLAIN}, "--format", "megatron", "--append-eos")[0] == 0
    assert sorted(os.listdir("out")) == [".tokpool", "000000-a.bin", "000000-a.idx"]
    want, index = ids(TEXTS, zoo.pair("smollm2")[0].eos_token_id), Path("out/000000-a.idx").read_bytes()
    assert struct.unpack_from("<9sQBQQ", index) == (b"MMIDIDX\0\0", 1, 8, 30, 31)
    lengths, rest = np.frombuffer(index, "<i4", 30, 34), np.frombuffer(index, "<i8", offset=34 + 4 * 30)
    tokens = np.fromfile("out/000000-a.bin", "<u2")
    assert [tokens[at // 2 :][:length].tolist() for at, length in zip(rest[:30], lengths, strict=True)] == want
    assert rest[30:].tolist() == list(range(31))


def test_it_goes_on_after_a_full_disk_and_redoes_what_changed(encode):
    write, calls = outputs.Parquet.write, []

    def filling(writer, table):
        calls.append(writer)
        if len(set(calls)) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(writer, table)

    with mock.patch.object(outputs.Parquet, "write", filling):
        status, printed = encode({"a.jsonl": PLAIN, "b.jsonl": PLAIN})
    assert (status, "No space left" in printed, written()) == (2, True, [ids(TEXTS)])
    first = Path("out/000000-a.parquet").stat().st_mtime_ns
    assert (encode({"a.jsonl": None, "b.jsonl": None})[0], written()) == (0, [ids(TEXTS)] * 2)
    assert (encode({"a.jsonl": None, "b.jsonl": b'"new"'})[0], written()) == (0, [ids(TEXTS), ids(["new"])])
    assert Path("out/000000-a.parquet").stat().st_mtime_ns == first


def test_a_folder_of_another_job_is_refused(encode):
    assert encode({"a.jsonl": PLAIN})[0] == 0
    Path("fr").mkdir()
    shutil.copy2("a.jsonl", "fr")
    for (status, printed), cause in [
        (encode({"a.jsonl": None}, model="gpt2"), "another tokenizer"),
        (encode({"a.jsonl": None}, "--append-eos"), "another --append-eos"),
        (encode({"b.jsonl": PLAIN}), "other inputs"),
        (encode({"a.jsonl": None}, "--max-tokens", "900"), "another --max-tokens"),
        (encode({"fr/a.jsonl": None}), "and not of"),
        (encode({"a.jsonl": None, "b.jsonl": lines({"messages": CHAT})}), "before it are texts"),
    ]:
        assert (status, cause in printed) == (2, True), printed


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "a",}', "not JSON"),
        (b'{"text": 5}', "must be a string"),
        (b'{"other": "a"}', "text"),
        (b'{"text": "caf\xe9"}', "UTF-8"),
        (b'{"text": "\\ud800"}', "surrogate"),
    ],
)
def test_a_bad_record_is_named_and_leaves_no_output(line, cause, encode):
    status, printed = encode({"a.jsonl": PLAIN + b"\n\n" + line + b"\n" + PLAIN})
    assert (status, "a.jsonl, line 32" in printed, cause in printed, written()) == (2, True, True, []), printed


@pytest.mark.parametrize("record", ["encode-format-1/.tokpool-encode.jsonl", "encode-format-2/.tokpool/record.jsonl"])
def test_a_half_done_folder_of_each_format_goes_on(record, encode):
    shutil.copytree(STORED / record.split("/")[0], "out")
    Path("a.jsonl").write_bytes(b'"two barges"\n')
    os.utime("a.jsonl", ns=(10**18, 10**18))
    text = (STORED / record).read_text().replace("/corpus/a.jsonl", str(Path("a.jsonl").resolve()))
    Path("out", record.split("/", 1)[1]).write_text(text)
    if "format-1" in record:
        Path("out/.000001-b.parquet.partial").touch()
        Path("out/.tokpool-encode.lock").touch()
    first = Path("out/000000-a.parquet").stat().st_mtime_ns
    # What a tokenizer saves of itself differs between releases of the tokenizers package.
    with mock.patch.object(journal, "identity", return_value=json.loads(text.splitlines()[0])["tokenizer"]):
        assert "before it are texts" in encode({"a.jsonl": None, "b.jsonl": lines({"messages": CHAT})})[1]
        status, printed = encode({"a.jsonl": None, "b.jsonl": PLAIN})
    assert (status, written(), "31 documents" in printed) == (0, [ids(["two barges"]), ids(TEXTS)], True), printed
    assert Path("out/000000-a.parquet").stat().st_mtime_ns == first
    assert sorted(os.listdir("out")) == [".tokpool", "000000-a.parquet", "000001-b.parquet"]


def test_a_folder_stands_for_its_files_in_order(encode):
    files = {"in/b.txt": b"two\n", "in/a/z.csv": b"Text\none", "in/c.json": b'[{"text": "three"}]'}
    for name, data in (files | {"in/README.md": b"About", "in/_SUCCESS": b"", "in/.cache/a.txt": b"no"}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)
    status, printed = encode({"in": None})
    assert (status, written(), "README.md" in printed) == (0, [ids([text]) for text in ("one", "two", "three")], True)


def test_the_output_is_no_input(encode):
    Path("a.txt").write_text("one")
    assert [encode({".": None})[0] for _ in range(2)] == [0, 0] and written() == [ids(["one"])]


ALPACA = {"instruction": "Name a port.", "input": "", "output": "Oban."}
ASKED, ANSWERED = say("user", "Name a port."), say("assistant", "Oban.")


@pytest.mark.parametrize(
    ("record", "flags"),
    [
        (ALPACA, "--prompt instruction,input --reply output"),
        ({"prompt": "Name a port.", "completion": "Oban."}, "--prompt prompt --reply completion"),
        ({"question": "Name a port.", "gpt4Answer": "Oban.", "id": "a"}, "--prompt question --reply gpt4Answer"),
        ({"prompt": "Name a port.", "was_said": [ANSWERED]}, "--prompt prompt --reply was_said"),
        ({"messages": [ASKED], "chosen": ANSWERED, "rejected": CHAT[1]}, "--prompt messages --reply chosen"),
        ({"prompt": "Name a port.", "chosen": [ASKED, ANSWERED], "messages": CHAT}, "--prompt prompt --reply chosen"),
        ({"prompt": [ASKED], "completion": [ANSWERED], "label": True}, "--prompt prompt --reply completion"),
    ],
)
def test_an_answer_is_never_dropped_and_the_flags_that_are_shown_work(record, flags, encode):
    status, printed = encode({"a.jsonl": lines(record)}, "--skip-bad")
    assert (status, flags in printed, written()) == (2, True, []), printed
    status, printed = encode({"a.jsonl": None}, *flags.split())
    assert (status, decoded()) == (0, [(rendered(ASKED, ANSWERED), ["Oban.<|im_end|>"])])
    assert f'"{flags.split()[-1]}"' in printed and "(4 trained)" in printed


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_an_answer_in_a_late_record_is_seen(name, encode):
    rows = [{"text": text, "response_text": None} for text in TEXTS] + [{"text": "Where?", "response_text": "Oban."}]
    frame = pandas.DataFrame(rows)
    frame.to_json("a.jsonl", orient="records", lines=True), frame.to_csv("a.csv"), frame.to_parquet("a.parquet")
    assert "response_text" in encode({name: None})[1]
    assert (encode({name: None}, "--field", "text")[0], written()) == (0, [ids([*TEXTS, "Where?"])])


def test_only_the_reply_is_trained(encode):
    records = [ALPACA | {"input": "In Argyll.", "system": "Be brief.", "history": [["Barges?", "Two."]]}]
    assert encode({"a.jsonl": lines(*records)}, "--prompt", "instruction,input", "--reply", "output")[0] == 0
    chat = [say("system", "Be brief."), *CHAT, say("user", "Name a port.\n\nIn Argyll."), ANSWERED]
    assert decoded() == [(rendered(*chat), ["Oban.<|im_end|>"])]
    shutil.rmtree("out")
    assert encode({"a.jsonl": lines({"prompt": [*CHAT, ASKED], "completion": [ANSWERED]})})[0] == 0
    assert decoded() == [(rendered(*CHAT, ASKED, ANSWERED), ["Oban.<|im_end|>"])]


@pytest.mark.parametrize(
    ("data", "flags", "cause"),
    [
        (lines({"text": "", "body": "a"}), [], 'no text at all, since every "text" is empty'),
        (lines({"text": ""}), ["--format", "megatron", "--append-eos"], "no text at all"),
        (b"", [], "no text at all"),
        (lines({"a": "b"}), ["--skip-bad"], "it has values for a"),
        (lines({"text": "a"}, {"messages": CHAT}), ["--skip-bad"], "line 2: it is a chat"),
        (lines(ALPACA), ["--prompt", "instruction,inptu", "--reply", "output"], 'no record has the key "inptu"'),
        (lines(ALPACA | {"output": " "}), ["--prompt", "instruction", "--reply", "output"], "has no reply"),
        (lines(ALPACA), ["--prompt", "instruction"], "both --prompt and --reply"),
        (lines({"prompt": "Sum this up.", "input": "A long text"}), [], 'would leave out "input"'),
        (lines({"prompt": "And then?", "system": "Be brief."}), [], 'would leave out "system"'),
        (lines({"messages": CHAT, "history": [["Hi", "Ho"]]}), [], 'would leave out "history"'),
        (lines({"messages": [say("system", "One"), *CHAT], "system": "Two"}), [], 'would leave out "system"'),
        (PLAIN, ["--keep", "di"], 'no record has the key "di"'),
        (PLAIN + b'\n{"text": "a", "id": "x"}', ["--keep", "id"], 'values of "id" do not fit'),
        (PLAIN, ["--keep", "id", "--format", "megatron"], "needs --format parquet"),
        (PLAIN, ["--max-tokens", "9"], "line 1: it has"),
        (lines({"messages": calling({})}), [], "line 1: the assistant's replies cannot be determined"),
    ],
)
def test_a_job_that_cannot_be_right_leaves_no_output(data, flags, cause, encode):
    status, printed = encode({"a.jsonl": data}, *flags)
    assert (status, cause in printed, os.listdir("out") if Path("out").exists() else [".tokpool"]) == (
        2,
        True,
        [".tokpool"],
    ), printed


def test_bad_records_are_counted_and_listed_also_after_a_stop(encode):
    good = {"messages": CHAT, "id": 1, "meta": {"a": 1}}
    broken = b'{"messages": [\n' + b'{\n  "a": "b"\n  "text": "c"\n}\n' + b'{"text": "\xff"}\n'
    long, lost = {"messages": [say("user", "a " * 99)]}, {"messages": calling({})}
    data = lines(good, long, lost) + broken + lines(*[good] * 20, long, good | {"id": 2, "meta": {"b": None}})
    flags = "--skip-bad", "--max-tokens", "90", "--keep", "id", "--keep", "meta"
    assert encode({"a.jsonl": data}, *flags)[0] == 0
    status, printed = encode({"a.jsonl": None, "b.jsonl": lines(long)}, *flags)
    assert (status, "Skipped 7 bad" in printed, "3 such as a.jsonl, line 2: it has" in printed) == (0, True, True), (
        printed
    )
    places = [json.loads(line)["place"] for line in Path("out/.tokpool/skipped.jsonl").read_text().splitlines()]
    assert places == [*(f"a.jsonl, line {line}" for line in (2, 3, 4, 5, 9, 30)), "b.jsonl, line 1"]
    assert (written("id"), written("meta")[0][-1]) == ([[1] * 21 + [2], []], '{"b": null}')


def test_a_column_is_kept_from_parquet_and_from_csv(encode):
    pq.write_table(pa.table({"text": ["a", None, "b"], "id": pa.array([1, 2, 3], pa.int8())}), "a.parquet")
    assert encode({"a.parquet": None, "b.csv": b"ID,text\n4,c"}, "--keep", "id", "--skip-bad")[0] == 0
    assert (written("id"), pq.read_table("out").schema.field("id").type) == ([[1, 3], [4]], pa.int8())


def test_a_key_of_a_batch_files_request_is_kept(encode):
    body = {"model": "m", "system": "One", "history": [], "messages": [say("system", "One"), *CHAT[-2:]]}
    assert encode({"a.jsonl": lines({"id": 1, "body": body})}, "--keep", "id", "--keep", "model")[0] == 0
    assert (written("id"), written("model")) == ([[1]], [["m"]])


def test_a_base_model_needs_a_template(encode):
    source, files = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}",
        {"a.jsonl": lines({"messages": CHAT})},
    )
    assert "--chat-template" in encode(files, "--skip-bad", model="gpt2")[1]
    for saved in (source, json.dumps({"chat_template": source})):
        Path("t").write_text(saved, "utf-8-sig")
        assert encode({"a.jsonl": None}, "--chat-template", "t", model="gpt2")[0] == 0
        assert written() == [[zoo.pair("gpt2")[0].apply_chat_template(CHAT, chat_template=source)["input_ids"]]]


@pytest.mark.parametrize("record", [{"text": "a<|im_end|>"}, {"messages": [say("user", "a<|im_end|>")]}])
def test_control_tokens_can_stay_text(record, encode):
    status, printed = encode({"a.jsonl": lines(record)}, "--sanitize")
    if "messages" in record and True not in SANITIZING:
        assert (status, "5.20" in printed) == (2, True)
    else:
        assert written()[0][0].count(zoo.pair("smollm2")[0].eos_token_id) == 2 * ("messages" in record)


@pytest.mark.parametrize("flags", [[], ["--field", "text", "--keep", "id"]])
def test_plain_texts_make_no_object_for_a_record(flags, encode):
    odd = b'\n{"text": "a", "id": 30}{"text": "b", "id": 31}\n'
    with mock.patch.object(json_values, "_DECODER", wraps=json_values._DECODER) as decoder:
        assert encode({"a.jsonl": PLAIN + odd + PLAIN + b"\n"}, *flags)[0] == 0
    assert written() == [ids([*TEXTS, "a", "b", *TEXTS])] and 2 <= decoder.raw_decode.call_count < 10
