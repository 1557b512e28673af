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
import pytest
import tokpool
import zoo
from tokpool._cli import arguments

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

from tokpool._cli.encode import journal, outputs  # noqa: E402
from tokpool._records import corpus  # noqa: E402

pytestmark = pytest.mark.slow

TEXTS = [f"{n} {zoo.TEXT[n:]}" for n in range(30)]
LINES = [json.dumps({"id": n, "text": text}, ensure_ascii=False) for n, text in enumerate(TEXTS)]
PLAIN = "\n".join(LINES).encode()
STORED = Path(__file__).parents[1] / "data/encode-format-1"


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
    monkeypatch.setattr(corpus, "_BLOCK_BYTES", 1000)
    threads = tokpool.configure()["threads"]
    yield encode
    tokpool.configure(threads=threads)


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
    assert encode({"a.jsonl": PLAIN}, "--format", "megatron", "--append-eos")[0] == 0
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
    for (status, printed), cause in [
        (encode({"a.jsonl": None}, model="gpt2"), "another tokenizer"),
        (encode({"a.jsonl": None}, "--append-eos"), "another --append-eos"),
        (encode({"b.jsonl": PLAIN}), "other inputs"),
        (encode({"fr/a.jsonl": b'"deux"'}), "and not of"),
    ]:
        assert (status, cause in printed) == (2, True), printed


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "a",}', "not one JSON value"),
        (b'{"text": 5}', "must be a string"),
        (b'{"other": "a"}', "text"),
        (b'{"text": "caf\xe9"}', "UTF-8"),
        (b'{"text": "\\ud800"}', "surrogate"),
    ],
)
def test_a_bad_record_is_named_and_leaves_no_output(line, cause, encode):
    status, printed = encode({"a.jsonl": PLAIN + b"\n\n" + line + b"\n" + PLAIN})
    assert (status, "a.jsonl, line 32" in printed, cause in printed, written()) == (2, True, True, []), printed


def test_a_folder_of_format_1_is_still_read(encode):
    shutil.copytree(STORED, "out")
    Path("a.jsonl").write_bytes(b'"two barges"\n')
    os.utime("a.jsonl", ns=(10**18, 10**18))
    # What a tokenizer saves of itself differs between releases of the tokenizers package.
    stored = json.loads((STORED / journal.NAME).read_text().splitlines()[0])["tokenizer"]
    with (
        mock.patch.object(journal, "identity", return_value=stored),
        mock.patch.object(outputs.Parquet, "write") as write,
    ):
        status, printed = encode({"a.jsonl": None})
    assert (status, write.called, written()) == (0, False, [ids(["two barges"])]), printed
