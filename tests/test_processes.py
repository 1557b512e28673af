"""Fork, spawn, no threads to be had, and exit in mid-call. Each runs in an interpreter of its own."""

import os
import subprocess
import sys

import pytest
import zoo

START = """
import multiprocessing, os, signal, sys, threading, time, warnings
import tokpool
warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # CPython's own
tok = tokpool.from_pretrained(sys.argv[1])
texts = [f"barge {i} " * 2000 for i in range(16)]
want = tok(texts)["input_ids"]

def repeat(work):
    def loop():
        while True:
            work()
    threading.Thread(target=loop, daemon=True).start()
"""
pytestmark = pytest.mark.slow
posix = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's fork and limits")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    zoo.pair("qwen")[1].save_pretrained(folder)

    def run(code, **env):
        env = {k: v for k, v in os.environ.items() if k != "TOKENIZERS_PARALLELISM"} | env
        command = [sys.executable, "-c", START + code, str(folder)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=200, env=env)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


@posix
def test_a_child_forked_at_any_moment_works(run):
    code = """
repeat(lambda: tok(texts, return_offsets_mapping=True))
repeat(lambda: tok(texts[:2], truncation=True, max_length=900, return_overflowing_tokens=True))
repeat(lambda: (tok.add_tokens([f"<{time.time()}>"]), time.sleep(0.001)))
statuses = []
for _ in range(15):
    if (pid := os.fork()) == 0:
        signal.alarm(30)
        tok.add_tokens(["<child>"])
        os._exit(tok(texts)["input_ids"] != want or tok.encode("<child>") != [len(tok) - 1])
    statuses.append(os.waitpid(pid, 0)[1])
print(set(statuses))
"""
    assert run(code) == "{0}"


@posix
def test_helper_threads_end_by_themselves_and_before_a_fork(run):
    code = """
count = lambda: len(os.listdir("/proc/self/task"))
time.sleep(0.5)
before, _ = count(), tok(texts)
time.sleep(0.5)
idle, same = count() - before, tok(texts)["input_ids"] == want
os.waitpid(os.fork() or os._exit(0), 0)
print(idle, same, count() <= before)
"""
    assert run(code) == "0 True True"


def test_a_spawned_child_works(run):
    code = """
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply(tok, (texts,))["input_ids"] == want)
"""
    assert run(code) == "True"


@posix
def test_a_process_that_cannot_start_threads(run):
    # No machine can map a stack this large, so starting a Rust thread fails.
    code = "print([tok.encode(text) for text in texts] == want, len(tok.encode(' '.join(texts))) > 0)"
    assert run(code, RUST_MIN_STACK=str(1 << 60)) == "True True"


def test_exit_with_daemon_threads_in_a_call(run):
    code = """
repeat(lambda: tok(texts).tokens())
repeat(lambda: tok.encode(texts[0]))
repeat(lambda: tok.batch_decode(want))
time.sleep(0.3)
print("done")
"""
    assert run(code) == "done"


def test_the_threads_of_a_batch_can_be_capped(run):
    code = """
os.environ["TOKENIZERS_PARALLELISM"] = "false"
off = tokpool.info(tok)["batch_threads"]
del os.environ["TOKENIZERS_PARALLELISM"]
tokpool.configure(threads=1)
print(off, tokpool.info(tok)["batch_threads"], tok(texts)["input_ids"] == want)
"""
    assert run(code) == "1 1 True"
