"""Fork, spawn, no threads to be had, and exit in mid-call. Each runs in an interpreter of its own."""

import os
import subprocess
import sys

import pytest
import tokpool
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
        env = {k: v for k, v in os.environ.items() if k not in ("TOKENIZERS_PARALLELISM", "RAYON_NUM_THREADS")} | env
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


# Repeats a batch until the helper that it starts is seen, which then lingers for 20 ms.
HELPERS = """
def helpers():
    names = []
    for task in os.listdir("/proc/self/task"):
        try:
            names.append(open(f"/proc/self/task/{task}/comm").read())
        except OSError:
            pass
    return names.count("tokpool\\n")

def helped():
    time.sleep(0.2)
    return max((tok(texts, return_tensors="np", padding=True), helpers())[1] for _ in range(30))
"""
several_cores = pytest.mark.skipif(tokpool._native.batch_threads() < 2, reason="there are no helpers on one core")


@posix
@several_cores
def test_helper_threads_end_by_themselves(run):
    assert run(HELPERS + "print(helped() > 0, time.sleep(0.5) or helpers())") == "True 0"


@posix
@several_cores
def test_helper_threads_end_before_a_fork(run):
    code = """
seen = []
os.register_at_fork(after_in_parent=lambda: seen.append(helpers()))
while len(seen) < 9:
    tok(texts[:4], return_tensors="np", padding=True)
    if helpers():
        os.waitpid(os.fork() or os._exit(0), 0)
print(sorted(seen)[4])
"""
    assert run(HELPERS + code) == "0"


def test_a_spawned_child_works(run):
    code = """
with multiprocessing.get_context("spawn").Pool(1) as pool:
    print(pool.apply(tok, (texts,))["input_ids"] == want)
"""
    assert run(code) == "True"


@posix
def test_a_process_that_cannot_start_threads(run):
    code = """
import resource
time.sleep(0.2)
if os.getuid() == 0:
    os.setuid(65534)  # root has no limit
resource.setrlimit(resource.RLIMIT_NPROC, (1, 1))
print(tok(texts)["input_ids"] == want, helped())
"""
    assert run(HELPERS + code) == "True 0"


def test_exit_with_daemon_threads_in_a_call(run):
    code = """
repeat(lambda: tok(texts).tokens())
repeat(lambda: tok.encode(texts[0]))
repeat(lambda: tok.batch_decode(want))
repeat(lambda: tok.add_tokens(["<barge>"]))
# This one is certain to be in Python code, called from native code, that asks for the GIL during the exit.
spied = tokpool.from_pretrained(sys.argv[1])
spied._encode_plus = lambda *args, **kwargs: [time.sleep(0.001) for _ in iter(int, 1)]
repeat(lambda: spied("a"))
time.sleep(0.3)
print("done")
"""
    assert run(code) == "done"


@posix
def test_exit_with_a_daemon_thread_that_has_left_a_function_by_longjmp(run, tmp_path):
    """libjpeg does so for a broken image."""
    (tmp_path / "jump.c").write_text(
        "#include <setjmp.h>\nvoid jump(void) { jmp_buf b; if (!setjmp(b)) longjmp(b, 1); }"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "jump.so", "jump.c"], cwd=tmp_path, check=True)
    code = f"""
import ctypes
tok._encode_plus = lambda *args, **kwargs: [time.sleep(0.001) for _ in iter(int, 1)]
repeat(lambda: (len(tok), ctypes.CDLL({str(tmp_path / "jump.so")!r}).jump(), tok("a")))
time.sleep(0.3)
print("done")
"""
    assert run(code) == "done"


def test_a_recursive_macro_on_a_small_stack(run):
    code = """
template = "{% macro f(n) %}{{ f(n - 1) if n else 'end' }}{% endmacro %}{{ f(30) }}"
render = lambda: print(tok.apply_chat_template([{"role": "user"}], chat_template=template, tokenize=False))
render()
threading.stack_size(max(64 << 10, os.sysconf("SC_THREAD_STACK_MIN")))
threading.Thread(target=render).start()
"""
    assert run(code) == "end\nend"


@posix
@several_cores
def test_the_threads_of_a_batch_can_be_capped(run):
    code = """
os.environ["TOKENIZERS_PARALLELISM"] = "false"
off = helped(), tokpool.info(tok)["batch_threads"]
del os.environ["TOKENIZERS_PARALLELISM"]
on = helped() > 0
tokpool.configure(threads=1)
print(off, on, helped(), tokpool.info(tok)["batch_threads"], tok(texts)["input_ids"] == want)
"""
    assert run(HELPERS + code) == "(0, 1) True 0 1 True"


@posix
@several_cores
def test_the_threads_follow_affinity_and_rayons_variable(run):
    code = """
def threads():
    return tokpool.info(tok)["batch_threads"], helped() > 0

cores, seen = sorted(os.sched_getaffinity(0)), []
for usable in (cores[:1], cores[:2]):
    os.sched_setaffinity(0, usable)
    seen.append(threads())
for value in ("1", "64", "0", "many"):
    os.environ["RAYON_NUM_THREADS"] = value
    seen.append(threads())
os.environ["RAYON_NUM_THREADS"] = "1"
tokpool.configure(threads=2)
print([*seen, threads()])
"""
    one, two = (1, False), (2, True)
    assert run(HELPERS + code) == str([one, two, one, two, two, two, two])


def test_the_environment_may_change_during_calls(run):
    code = """
repeat(lambda: tok.encode(texts[0] * 2, truncation=True, max_length=1))
for turn in range(60_000):
    os.environ[f"BARGE_{turn % 400}"] = "1"
    os.environ.pop(f"BARGE_{(turn + 200) % 400}", None)
print("done")
"""
    assert run(code) == "done"


@posix
def test_ctrl_c_at_any_moment_leaves_it_consistent_and_unlocked(run):
    code = """
import random
from concurrent.futures import ThreadPoolExecutor
signal.signal(signal.SIGALRM, signal.default_int_handler)
sys.unraisablehook = lambda _: None  # one that lands in a finalizer
elsewhere, rng, kept = ThreadPoolExecutor(1), random.Random(0), None
for turn in range(500):
    word = f"<w{turn}>"
    try:
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 2e-3), 0.05)
        while True:
            tok.add_special_tokens({"pad_token": word})
            tok.backend_tokenizer.add_tokens([word + "!"])
            tok("a", text_target="b", tokenizer_kwargs={})
            tok.add_bos_token = False
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
    seen = elsewhere.submit(lambda: (setattr(tok, "padding_side", "left"), tok.encode(word + "!" + word))[1]).result(30)
    backend = tokpool._native.plan(tok).shared.backend
    assert seen == tok.encode(word + "!" + word) == backend.encode(word + "!" + word).ids
print("done")
"""
    assert run(code) == "done"


@posix
def test_too_little_memory_is_a_memory_error(run):
    code = """
import psutil, resource
calls = [
    lambda: tok.encode("語" * 2**26),
    lambda: tok("a b " * 2**23, return_offsets_mapping=True),
    lambda: tok("a", padding="max_length", max_length=10**8),
    lambda: tok("a", padding="max_length", max_length=10**8, return_tensors="np"),
    lambda: tok("a", padding="max_length", max_length=10**7)[0],
    lambda: tok(["a"] * 10**7),
    lambda: tok.decode([max(range(len(tok)), key=lambda id: len(tok.decode(id)))] * 3 * 10**7),
]
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + (500 << 20),) * 2)
for call in calls:
    try:
        call()
        print("fitted")
    except MemoryError:
        assert tok(texts)["input_ids"] == want
print("done")
"""
    assert run(code) == "done"
