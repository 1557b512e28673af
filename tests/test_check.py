"""`tokpool check`."""

import json
import os
import subprocess
import sys

import pytest
import tokpool
import zoo
from tokpool._cli import cli, prompts, run

LINES = ["Où est la gare?", "  indented\u2028line ", "语言"]
RECORDS = [{"text": LINES[0]}, {"prompt": LINES[1], "id": 7}, {"messages": [{"role": "user", "content": LINES[2]}]}]
pytestmark = pytest.mark.slow
JSONL = [json.dumps(record, ensure_ascii=False) for record in RECORDS]


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(run, "RACE_SECONDS", 0.1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    zoo.pair("qwen")[1].save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n\n"])
def test_files_as_people_save_them(encoding, end, tmp_path):
    for name, lines, want in [("a.txt", LINES, LINES), ("a", JSONL, [*LINES[:2], RECORDS[2]["messages"]])]:
        (tmp_path / name).write_bytes((end + end.join(lines) + end).encode(encoding))
        assert prompts.read(tmp_path / name) == want


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"text": "a"}\n\n{"text": "b",}', "line 3: not JSON"),
        (b'{"text": "a"}\n{"body": "b"}', 'line 2: expected an object with "text"'),
        (b'{"text": 5}', 'line 1: "text" must be a string, not int'),
        (b'{"messages": ["hi"]}', 'line 1: "messages" must be a list of objects'),
        (b'{"text": "\\ud83e"}', "line 1: .* surrogate"),
        (b'{"text": "a"}\r\n{"text": "caf\xe9"}', "line 2: byte 0xE9 is not valid UTF-8"),
        pytest.param(b"[" * 200_000, "line 1: .* too deep", id="deep"),
        (b"\n \n", "no prompts"),
    ],
)
def test_a_bad_file_gets_the_line_and_the_cause(data, message, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(data)
    with pytest.raises(prompts.FileError, match=message):
        prompts.read(tmp_path / "a.jsonl")


def test_the_text_parts_of_a_message_are_compared():
    parts = [{"type": "image_url"}, {"type": "text", "text": "What is it?"}]
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": parts}, {"role": "assistant"}]
    assert run._as_text(chat) == "Be brief.\nWhat is it?"


def test_a_real_model_with_the_users_prompts(tmp_path, capsys):
    (tmp_path / "a.jsonl").write_text("\n".join(JSONL), "utf-8")
    assert cli.main(["check", zoo.HUB["smollm2"], "--json", "--file", str(tmp_path / "a.jsonl")]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["path"], report["differences"], report["file_prompts_compared"]) == ("fast", 0, 3)
    assert report["tokpool"]["wrong_results"] == 0 < report["tokpool"]["concurrent_calls"]


def test_a_difference_fails_with_the_shortest_input(folder, monkeypatch, capsys):
    def faulty(plain, strict, wrap=tokpool.wrap):
        tok = wrap(plain)
        tok.add_tokens(["refund"])
        return tok

    monkeypatch.setattr(tokpool, "wrap", faulty)
    assert cli.main(["check", folder]) == 1
    assert "DIFFERENT: encode on 'refund'\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("~nobody-at-all/" + "x" * 300, "no folder"),
        (".", "no tokenizer files"),
        ("tokpool/no-such-model", "cannot be reached"),
    ],
    ids=["missing", "empty", "offline"],
)
def test_a_model_that_cannot_be_loaded_gets_one_line(model, message, tmp_path):
    command, env = [sys.executable, "-m", "tokpool", "check", model], os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
