"""Code that tokpool does not know is run, never replaced. Each test has an interpreter with edited libraries."""

import ast
import json
import operator
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jinja2
import pytest
import tokpool
import transformers
import zoo
from same import assert_same, compares, is_native, is_qualified
from tokenizers import models, normalizers
from tokpool._state import shared, sharing
from transformers import BatchEncoding, tokenization_utils_base

qualified = pytest.mark.skipif(
    not is_qualified("look-ups", "encoding", "decoding", "rendering", "chats"), reason="it edits a qualified release"
)
BASE, FAST, CHAT = "tokenization_utils_base.py", "tokenization_utils_tokenizers.py", "utils/chat_template_utils.py"

PROBE = """
import json, sys, jinja2, tokpool
from transformers import AutoTokenizer
plain = AutoTokenizer.from_pretrained(sys.argv[1])
tok, text, renders = tokpool.wrap(plain), "Two barges ; at the quay", []
chat, template = [{"role": "user", "content": " a "}], "{% for m in messages %}{{ m.content | trim }}{% endfor %}"
calls = {
    "encode": lambda t: t.encode(text),
    "__call__": lambda t: repr(t([text], return_tensors="np")),
    "decode": lambda t: t.decode([1, 70, 71]),
    "convert_ids_to_tokens": lambda t: t.convert_ids_to_tokens([1, 70]),
    "apply_chat_template": lambda t: t.apply_chat_template(chat, chat_template=template, tokenize=False),
}
want, new_context = {name: call(plain) for name, call in calls.items()}, jinja2.Template.new_context
jinja2.Template.new_context = lambda *args, **kwargs: renders.append(1) or new_context(*args, **kwargs)
assert {name: call(tok) for name, call in calls.items()} == want
print(json.dumps([sorted(tokpool.info(tok)["slow_calls"]), bool(renders)]))
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    zoo.pair("qwen")[0].save_pretrained(folder)
    return str(folder)


def edited(package, folder, edits):
    """Links to the installed package, but for the files in `edits`, which are put through those functions."""
    source, target = Path(package.__file__).parent, folder / package.__name__
    for inner in {".", *(str(Path(file).parent) for file in edits)}:
        (target / inner).mkdir(parents=True, exist_ok=True)
    for parent in [target, *target.iterdir()]:
        for entry in (source / parent.relative_to(target)).iterdir():
            if entry.name != "__pycache__" and not (parent / entry.name).exists():
                (parent / entry.name).symlink_to(entry)
    for file, edit in edits.items():
        (target / file).unlink()
        (target / file).write_text(edit((source / file).read_text("utf-8")), "utf-8")


def starting(function, statement):
    def edit(text):
        tree = ast.parse(text)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and node.name == function:
                node.body.insert(0, ast.parse(statement).body[0])
        return ast.unparse(tree)

    return edit


def run(folder, code, *arguments):
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr.splitlines()


@qualified
@pytest.mark.slow
def test_another_version_with_other_comments_docstrings_and_layout_stays_native(tmp_path, model):
    renumber = {"__init__.py": lambda text: text + '\n__version__ = "5.99.0"\n'}
    rewrite = starting("_encode_plus", "'Another docstring.'")
    edited(transformers, tmp_path, renumber | dict.fromkeys((BASE, FAST, CHAT), rewrite))
    unrelated = {"filters.py": starting("do_urlize", "value = ''"), "compiler.py": rewrite}
    edited(jinja2, tmp_path, renumber | unrelated)
    assert run(tmp_path, PROBE, model) == ([[], False], [])


@qualified
@pytest.mark.slow
def test_each_changed_function_is_run_and_named(tmp_path, model):
    edits = {
        BASE: starting("convert_to_tensors", "self.pop('attention_mask', None)"),
        FAST: starting("convert_ids_to_tokens", "skip_special_tokens = True"),
        CHAT: starting("_plain_template_data", "value = 'b' if value == ' a ' else value"),
    }
    edited(transformers, tmp_path, edits)
    (slow, by_jinja), logged = run(tmp_path, PROBE, model)
    assert {call.split(":")[0]: call.split(".")[-1].split()[-1] for call in slow} == {
        "encode": "convert_to_tensors",
        "__call__": "convert_to_tensors",
        "convert_ids_to_tokens": "convert_ids_to_tokens",
        "apply_chat_template": "_plain_template_data",
    }
    assert (by_jinja, len(logged)) == (False, 1)


@qualified
@pytest.mark.slow
@pytest.mark.parametrize(
    ("edits", "named"),
    [
        ({"filters.py": starting("do_trim", "return 'trimmed'")}, "filters[trim]"),
        ({"idtracking.py": lambda text: text + "\ndel Symbols.dump_param_targets\n"}, "jinja2.idtracking"),
    ],
)
def test_jinja_renders_where_it_has_changed(tmp_path, model, edits, named):
    edited(jinja2, tmp_path, edits)
    slow = [f"apply_chat_template: tokpool does not know this version of {named}"]
    assert run(tmp_path, PROBE, model) == ([slow, True], [])


@pytest.mark.slow
def test_an_unknown_backend_is_returned_unchanged_with_one_warning(tmp_path, model):
    code = """
import json, sys, warnings, tokenizers, tokpool
from transformers import AutoTokenizer
plain = AutoTokenizer.from_pretrained(sys.argv[1])
tokenizers.__version__ = "1.0.1"
del tokenizers.AddedToken, tokenizers.Encoding
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert tokpool.wrap(plain) is plain
print(json.dumps([str(warning.message) for warning in caught]))
"""
    (warning,), _ = run(tmp_path, code, model)
    assert "does not know release 1.0.1 of the tokenizers package" in warning


def test_a_backend_of_another_kind_is_returned_unchanged():
    plain = zoo.load("qwen")
    plain._tokenizer = mock.NonCallableMock()
    with pytest.warns(UserWarning, match="no Rust backend that tokpool knows.*NonCallableMock"):
        assert tokpool.wrap(plain) is plain


@qualified
def test_a_function_with_other_code_than_its_file_is_not_known():
    method = tokenization_utils_base.PreTrainedTokenizerBase.clean_up_tokenization
    code = method.__code__
    method.__code__ = code.replace(co_consts=tuple(" ;" if value == " ?" else value for value in code.co_consts))
    try:
        assert assert_same(
            zoo.fresh_pair("bert"), lambda t: t.decode(t.encode("a ; b"), clean_up_tokenization_spaces=True)
        )
    finally:
        method.__code__ = code


@qualified
def test_a_patch_of_the_results_class_or_of_a_module_applies_at_once_and_ends():
    tokenizers = zoo.fresh_pair("qwen")
    with mock.patch.object(BatchEncoding, "convert_to_tensors", lambda self, **_: self.pop("attention_mask", None)):
        assert list(assert_same(tokenizers, lambda tok: tok("a"))) == ["input_ids"]
    assert is_native(lambda: tokenizers[1]("a"))
    with mock.patch.object(tokenization_utils_base, "to_py_obj", lambda _: [70]):
        assert assert_same(tokenizers, lambda tok: tok.decode([71])) == tokenizers[0].decode([70])
    assert is_native(lambda: tokenizers[1].decode([71]))


@qualified
def test_patched_defaults_apply_after_a_refresh():
    tokenizers, base = zoo.fresh_pair("bert"), tokenization_utils_base.PreTrainedTokenizerBase
    chat = {"conversation": [{"role": "user", "content": "a"}], "chat_template": "{{ add_generation_prompt }}"}

    def results(tok):
        return tok.decode([101, 1037]), tok.apply_chat_template(**chat)["input_ids"]

    before = assert_same(tokenizers, results)
    defaults = (None, None, None, True, *base.apply_chat_template.__defaults__[4:])
    with (
        mock.patch.object(base.decode, "__defaults__", (True,)),
        mock.patch.object(base.apply_chat_template, "__defaults__", defaults),
    ):
        tokenizers[1].refresh()
        assert all(map(operator.ne, assert_same(tokenizers, results), before))
    tokenizers[1].refresh()


def edits_are_seen(tokenizers):
    def ids(tok):
        return tok.encode(zoo.TEXT)

    backends, seen = [tok.backend_tokenizer for tok in tokenizers], []
    for part, make in (("normalizer", normalizers.Lowercase), ("model", lambda: models.BPE({"h": 0}, []))):
        seen += [assert_same(tokenizers, ids) for _ in range(2)][:1]
        for backend in backends:
            setattr(backend, part, make())
    return len({tuple(each) for each in (*seen, assert_same(tokenizers, ids))}) == 3


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("_OFFSETS", dict.fromkeys(sharing._OFFSETS), "cannot tell two parts"),
        ("_COUNTS_ARE_EXACT", False, "does not count references"),
    ],
)
def test_a_guard_whose_assumption_is_untrue_takes_the_safe_way_and_says_why(monkeypatch, caplog, name, value, reason):
    monkeypatch.setattr(sharing, name, value)
    shared.warn_once.cache_clear()
    tokenizers = zoo.fresh_pair("qwen")
    assert edits_are_seen(tokenizers)
    assert compares(tokenizers[1])
    assert sum(reason in message for message in caplog.messages) == 1


def test_the_guards_notice_untrue_assumptions(monkeypatch):
    assert (sharing.doubt(), sharing._MAPS_TOLD_APART) == ("", True)
    tokenizers, count = zoo.fresh_pair("qwen"), sys.getrefcount
    monkeypatch.setattr(sys, "getrefcount", lambda _: 2)
    assert not sharing._counts_are_exact()
    assert edits_are_seen(tokenizers)
    monkeypatch.setattr(sys, "getrefcount", count)
    monkeypatch.setattr(sharing, "_word", lambda _: mock.Mock(value=0))
    assert sharing._pointer_offset("model", models.BPE) is None
