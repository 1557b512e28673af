"""Threads that share one tokenizer get a lone call's results."""

import gc
import itertools
import signal
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import zoo
from racing import frequent_switches, while_reading  # noqa: F401
from tokenizers import decoders, normalizers
from tokpool import _native
from tokpool._cli.check import compare, samples
from tokpool._state.snapshot import EVERYTHING


@pytest.mark.parametrize("name", ["gpt2", "bert", "t5", "word suffix", "dropout", "python part"])
def test_mixed_options(name):
    reference, pooled = zoo.pair(name)
    tally = compare.race(pooled, reference, samples.ordinary(1)[0] + "</s>", seconds=0.4)
    assert set(tally) == {"right"}


def test_the_same_race_catches_plain_transformers():
    reference, shared, text = zoo.pair("bert")[0], zoo.load("bert"), samples.ordinary(1)[0]
    assert any(set(compare.race(shared, reference, text, seconds=0.5)) != {"right"} for _ in range(60))


def test_a_call_sees_a_new_pad_token_with_its_id_or_not_at_all():
    _, tok = zoo.fresh_pair("qwen")
    tok.add_special_tokens({"pad_token": "<p0>"})
    first, text = tok.pad_token_id, "".join(f"<p{i}>" for i in range(150))

    def read():
        for extra in ({}, {"tokenizer_kwargs": {}}):  # native, and through transformers' code
            known, padded = tok([text, ""], padding=True, **extra)["input_ids"]
            assert padded[0] == max(known) >= first

    while_reading(read, lambda: [tok.add_special_tokens({"pad_token": f"<p{i}>"}) for i in range(1, 150)])
    assert tok.pad_token_id == first + 149


def test_no_backend_edit_is_lost_to_another_threads_call():
    _, tok = zoo.fresh_pair("qwen")
    lower, upper = tok.encode("log"), tok.encode("LOG")

    def write():
        for _ in range(100):
            tok.backend_tokenizer.normalizer = normalizers.Lowercase()
            assert tok.encode("LOG") == lower
            tok.backend_tokenizer.normalizer = None
            assert tok.encode("LOG") == upper

    def read():
        assert tok.encode("LOG") in (lower, upper)

    while_reading(read, write)


def test_a_slow_thread_cannot_vouch_for_an_edit_that_it_has_not_seen():
    _, tok = zoo.fresh_pair("qwen")
    tok.backend_tokenizer.normalizer = None
    lower, upper, outdated = tok.encode("log"), tok.encode("LOG"), _native.plan(tok)
    tok.backend_tokenizer.normalizer = normalizers.Lowercase()
    assert [tok.encode("LOG") for _ in range(2)] == [lower] * 2
    tok.backend_tokenizer.normalizer = None
    # What a thread that began its check earlier does now.
    assert outdated.shared.compare(outdated.snapshot, EVERYTHING) == (False, False)
    assert tok.encode("LOG") == upper


def test_concurrent_writers_each_get_their_own_id():
    _, tok = zoo.fresh_pair("qwen")
    size = len(tok)

    def add(index):
        tok.add_tokens([f"<w{index}>"])
        return tok.encode(f"<w{index}>")

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(add, range(80))) == [[size + index] for index in range(80)]


def test_a_call_does_not_wait_for_a_write_in_progress():
    _, tok = zoo.fresh_pair("qwen")
    before = tok.encode("<new>")

    def change():
        tok.add_special_tokens({"pad_token": "<new>"})
        assert pool.submit(lambda: (tok.encode("<new>"), tok.pad_token)).result(timeout=30) == (before, "<pad>")

    with ThreadPoolExecutor(1) as pool:
        _native.write(tok, change)
    assert tok.encode("<new>") == [len(tok) - 1]


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded build")
def test_the_gil_stays_off():
    zoo.pair("gpt2")[1].encode("text")
    assert not sys._is_gil_enabled()


def test_look_ups_see_a_change_whole_or_not_at_all():
    _, tok = zoo.fresh_pair("qwen")

    def read():
        assert tok.pad_token_id != tok.unk_token_id
        assert tok.all_special_ids.count(tok.unk_token_id) == 1
        for listed in (tok.get_vocab(), {token.content: id for id, token in tok.added_tokens_decoder.items()}):
            newest = max(listed, key=listed.get)
            assert tok.convert_tokens_to_ids(newest) == listed[newest]

    while_reading(read, lambda: [tok.add_special_tokens({"pad_token": f"<p{i}>"}) for i in range(60)], readers=2)


def test_a_backend_that_is_replaced_under_readers_is_used():
    _, tok = zoo.fresh_pair("qwen")
    backends = [zoo.SHAPES[name][1]() for name in ("mistral", "qwen")]
    wants = [backend.encode("harbour").ids for backend in backends]

    def write():
        for turn in range(40):
            tok._tokenizer = backends[turn % 2]
            assert tok.encode("harbour") == wants[turn % 2]

    def read():
        assert tok.encode("harbour") in wants

    while_reading(read, write, readers=2)


def test_two_threads_step_a_stream_without_losing_text():
    for decoder in (decoders.ByteLevel(), decoders.BPEDecoder()):
        _, tok = zoo.fresh_pair("qwen")
        tok.backend_tokenizer.decoder = decoder
        stream, id = tok.decode_stream(), tok.convert_tokens_to_ids("a")
        with ThreadPoolExecutor(2) as pool:
            assert "".join(pool.map(stream.step, [id] * 2000)) + stream.finish() == "a" * 2000


def test_threads_that_read_one_result_get_the_same_encodings():
    reference, tok = zoo.pair("bert")
    want, got = (t([zoo.TEXT, "a"] * 50, truncation=True, max_length=20) for t in (reference, tok))

    def read(index):
        return got[index], got.word_ids(index), len(got[index].overflowing)

    with ThreadPoolExecutor(4) as pool:
        for index, (encoding, *values) in enumerate(pool.map(read, [i // 4 for i in range(400)])):
            assert encoding is got[index // 4]
            assert values == [want.word_ids(index // 4), len(want[index // 4].overflowing)]


@pytest.mark.parametrize("method", ["encode", "__call__", "decode"])
def test_a_long_call_releases_the_gil(method):
    tok, entered, ran_meanwhile = zoo.pair("qwen")[1], threading.Event(), []
    argument = tok.encode(zoo.TEXT) * 20_000 if method == "decode" else zoo.TEXT * 5000
    call = getattr(tok, method)
    call(argument)
    other = threading.Thread(target=lambda: (entered.wait(), ran_meanwhile.append(time.monotonic())))
    other.start()
    sys.setswitchinterval(100)  # no thread is ever made to give way
    entered.set()
    for _ in range(20):
        call(argument)
    assert ran_meanwhile
    other.join()


@pytest.mark.parametrize(
    "build", [lambda tok: tok(["a b"] * 200_000), lambda tok: tok("a " * 500_000, return_offsets_mapping=True)]
)
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_building_a_large_result_gives_way_to_signals_and_so_to_threads(build):
    """Python hands over to a waiting thread where it runs a handler. Objects grow in number only during the build."""
    tok, counts = zoo.pair("qwen")[1], []
    before = signal.signal(signal.SIGALRM, lambda *_: counts.append(gc.get_count()[0]))
    gc.collect()
    gc.disable()
    signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
    try:
        result = build(tok)
        total = gc.get_count()[0]
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
        gc.enable()
    assert len(result["input_ids"]) >= 200_000
    assert len({count for count in counts if total / 10 < count < total * 9 / 10}) > 2


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])
def test_what_a_signal_handler_raises_is_never_swallowed(kind):
    tok, fired = zoo.pair("gpt2")[1], []
    ids, tokens = tok.encode(zoo.TEXT * 200), tok.tokenize(zoo.TEXT * 200)
    calls = [
        lambda: tok.convert_tokens_to_ids(tokens),
        lambda: tok.convert_ids_to_tokens(ids, skip_special_tokens=True),
        lambda: tok.decode(ids),
        lambda: tok([zoo.TEXT, "a"], padding=True, return_offsets_mapping=True),
        lambda: (tok.all_special_ids, tok.special_tokens_map, tok.pad_token_id, tok.extra_special_tokens),
        lambda: tok.apply_chat_template([{"role": "user", "n": 10**30}] * 2000, chat_template="{{ messages }}"),
    ]

    def interrupt(*_):
        fired.append(True)
        raise kind

    def repeat_until_fired(call, delay):
        """CPython 3.13 leaves a `while` loop's jump out of a `with` block around it, and handles signals there."""
        signal.setitimer(signal.ITIMER_REAL, delay)
        while not fired:
            call()

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        for call, delay in itertools.product(calls, range(1, 30)):
            call(), fired.clear()
            with pytest.raises(kind):
                repeat_until_fired(call, delay * 7e-5)
    finally:
        signal.signal(signal.SIGALRM, before)
