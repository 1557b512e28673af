"""`patch`, `tokpool run`, processors and types: the ways in for code that loads its own tokenizer."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import tokpool
import zoo
from same import is_native
from tokpool import _load
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerBase, PreTrainedTokenizerFast, ProcessorMixin

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    zoo.pair("qwen")[0].save_pretrained(folder)
    return str(folder)


@pytest.fixture
def patched(folder):
    return lambda: isinstance(AutoTokenizer.from_pretrained(folder), tokpool.Tokenizer)


def test_every_loader_gives_a_tokpool_tokenizer_inside_the_block_only(folder, patched):
    plain, before = AutoTokenizer.from_pretrained(folder, padding_side="left"), dict(vars(PreTrainedTokenizerFast))
    with tokpool.patch(), ThreadPoolExecutor(1) as elsewhere:
        loaded = [cls.from_pretrained(folder, padding_side="left") for cls in (AutoTokenizer, type(plain))]
        loaded.append(type(loaded[0]).from_pretrained(folder, padding_side="left"))
        assert elsewhere.submit(patched).result()
    for tok in loaded:
        assert isinstance(tok, tokpool.Tokenizer) and isinstance(tok, type(plain))
        assert tok([zoo.TEXT, "a"], padding=True) == plain([zoo.TEXT, "a"], padding=True)
        assert is_native(lambda: tok.encode(zoo.TEXT))  # noqa: B023
    assert (patched(), dict(vars(PreTrainedTokenizerFast))) == (False, before)


def test_a_patch_lasts_while_any_is_in_force(patched):
    first, second = tokpool.patch(), tokpool.patch()
    with pytest.raises(KeyError), first:
        raise KeyError
    assert patched()
    with second:
        assert patched()
    assert not patched()


def test_other_patches_of_the_loader_keep_working(patched):
    def spy(cls):
        load = cls.from_pretrained.__func__
        return mock.patch.object(cls, "from_pretrained", classmethod(lambda *a, **k: seen.append(cls) or load(*a, **k)))

    for cls in (PreTrainedTokenizerBase, PreTrainedTokenizerFast):
        seen = []
        with spy(cls):
            with tokpool.patch():
                assert patched()
            assert not patched()
        assert seen == [cls, cls]


def test_a_patch_leaves_slow_tokenizers_and_the_checks_reference_alone(folder, tmp_path, recwarn):
    ByT5Tokenizer().save_pretrained(tmp_path)
    with tokpool.patch():
        assert type(AutoTokenizer.from_pretrained(tmp_path)) is ByT5Tokenizer
        assert not isinstance(_load.load_plain(folder), tokpool.Tokenizer)
        assert isinstance(tokpool.from_pretrained(folder, strict=True), tokpool.Tokenizer)
    assert not [warning for warning in recwarn if "tokpool" in str(warning.message)]


class TwoTokenizers(ProcessorMixin):
    def __init__(self, tokenizer, decoder_tokenizer):
        super().__init__(tokenizer, decoder_tokenizer)
        self.current_processor = tokenizer


def test_a_processor_is_copied_with_all_its_tokenizers_wrapped():
    first, second = zoo.fresh_pair("qwen")[0], zoo.fresh_pair("bert")[0]
    plain = TwoTokenizers(first, second)
    processor = tokpool.wrap(plain)
    assert type(processor) is TwoTokenizers and processor.current_processor is processor.tokenizer
    assert [tokpool.info(t)["path"] for t in (processor.tokenizer, processor.decoder_tokenizer)] == ["fast"] * 2
    assert processor.tokenizer.encode(zoo.TEXT) == first.encode(zoo.TEXT)
    processor.tokenizer.add_tokens(["<new>"])
    assert (plain.tokenizer, plain.decoder_tokenizer, "<new>" in first.get_vocab()) == (first, second, False)
    with pytest.raises(TypeError, match="TwoTokenizers has no Rust backend"):
        tokpool.wrap(TwoTokenizers(ByT5Tokenizer(), ByT5Tokenizer()), strict=True)


def test_a_class_shows_whether_it_renders_chats_itself():
    plain, tok = zoo.pair("smollm2")
    chat = [{"role": "user", "content": "Hi"}]
    assert type(tok).apply_chat_template is PreTrainedTokenizerBase.apply_chat_template
    assert type(tok).apply_chat_template(tok, chat) == plain.apply_chat_template(chat)


def command(*words, **env):
    return subprocess.run(
        [sys.executable, "-m", "tokpool", *words], capture_output=True, text=True, timeout=300, env=os.environ | env
    )


@pytest.mark.slow
def test_run_patches_children_late_and_keeps_their_sitecustomize(folder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.runs = getattr(builtins, 'runs', 0) + 1")
    load = f"from transformers import AutoTokenizer; tok = AutoTokenizer.from_pretrained({folder!r})"
    child = f"{load}; import tokpool; print(tokpool.info(tok)['path'], runs)"
    parent = f"""
import subprocess, sys, sitecustomize
imported = {{"transformers", "tokpool"}} & set(sys.modules)
print(runs, sitecustomize.__file__.startswith(sys.argv[1]), sys.argv[2:], imported, flush=True)
subprocess.run([sys.executable, "-c", {child!r}], check=True)
sys.exit(7)
"""
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = command("run", sys.executable, "-c", parent, str(tmp_path), "--version", "--", "-h", PYTHONPATH=path)
    assert (done.returncode, done.stdout) == (7, "1 True ['--version', '--', '-h'] set()\nfast 1\n"), done.stderr


@posix
@pytest.mark.slow
def test_run_passes_on_signals():
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done"
    words = [sys.executable, "-m", "tokpool", "run", "--", "sh", "-c", script]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert process.wait(60) == 9
    assert command("run", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


@pytest.mark.slow
def test_run_names_what_it_cannot_start():
    missing, empty = command("run", "no-such-program.py"), command("run")
    assert (missing.returncode, "tokpool run python no-such-program.py" in missing.stderr) == (127, True)
    assert (empty.returncode, "no command" in empty.stderr) == (2, True)


@pytest.mark.slow
def test_the_version():
    assert command("--version").stdout == f"tokpool {tokpool.__version__}\n"
    assert tokpool.__version__.count(".") >= 2
