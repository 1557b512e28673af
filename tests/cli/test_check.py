"""`tokpool check`."""

import json
import os
import subprocess
import sys

import pytest
import tokpool
import transformers
import zoo
from tokpool._cli import arguments
from tokpool._cli.check import report

pytestmark = pytest.mark.slow
CHAT = [{"role": "user", "content": "语言"}]
TOOLS = [{"type": "function", "function": {"name": "find"}}]


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(report, "RACE_SECONDS", 0.1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    zoo.pair("qwen")[1].save_pretrained(folder)
    return str(folder)


@pytest.fixture
def check(tmp_path, capsys):
    def check(model, records):
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
        status, output = (
            arguments.main(["check", model, "--json", "--file", str(tmp_path / "a.jsonl")]),
            capsys.readouterr(),
        )
        return status, json.loads(output.out), output.err

    return check


def test_a_real_model_with_the_users_prompts(check):
    records = [{"text": "Où?"}, {"messages": CHAT, "tools": TOOLS}, {"messages": CHAT, "tools": 42}]
    status, found, errors = check(zoo.HUB["smollm2"], records)
    assert (status, found["path"], found["differences"], errors) == (0, "fast", 0, "")
    assert [found[f"file_prompts{which}"] for which in ("", "_compared", "_raised")] == [3, 2, 1]
    assert (found["first_raised"].split(":")[0], found["timed_kind"]) == ("TypeError", "chat or text")
    assert found["versions"]["transformers"] == transformers.__version__
    assert found["tokpool"]["wrong_results"] == 0 < found["tokpool"]["concurrent_calls"]


def test_it_is_not_ok_if_no_prompt_could_be_compared(folder, check):
    status, found, errors = check(folder, [{"messages": CHAT, "chat_template": "{{ raise_exception('no ferry') }}"}])
    assert (status, found["ok"], found["file_prompts_raised"], found["timed_on"]) == (2, False, 1, "built-in")
    assert errors == "tokpool: none of your 1 prompts could be compared: TemplateError: no ferry\n"


def test_a_difference_that_only_a_requests_options_show_is_found(folder, check, monkeypatch):
    def faulty(plain, strict, wrap=tokpool.wrap):
        plain.chat_template, tok = "{{ messages[0].content }}{{ tools }}{{ mood }}", wrap(plain)
        tok.chat_template = "{{ messages[0].content }}{{ tools }}{{ mood if not tools }}"
        return tok

    monkeypatch.setattr(tokpool, "wrap", faulty)
    status, found, _ = check(folder, [{"messages": CHAT, "tools": TOOLS, "chat_template_kwargs": {"mood": "calm"}}])
    least = found["shortest_difference"]
    assert (status, found["differences"], least["input"]) == (1, 1, [{"role": "user", "content": ""}])
    assert least["options"] == {"add_generation_prompt": True, "tools": TOOLS, "mood": "calm"}


def test_a_difference_fails_with_the_shortest_input(folder, monkeypatch, capsys):
    def faulty(plain, strict, wrap=tokpool.wrap):
        tok = wrap(plain)
        tok.add_tokens(["refund"])
        return tok

    monkeypatch.setattr(tokpool, "wrap", faulty)
    assert arguments.main(["check", folder]) == 1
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
