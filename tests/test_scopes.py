"""Whose chat turns a call reuses, and what the cache keeps of them."""

import asyncio
import contextvars
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokpool
import zoo

pytestmark = pytest.mark.usefixtures("restored_settings")


@pytest.fixture
def tok():
    return zoo.fresh_pair("qwen")[1]


def chat(*turns):
    return "".join(f"Turn {turn}: {'The ferry leaves at noon. ' * 9}</s>" for turn in turns)


def reused(tok, call, *args, **kwargs):
    before = tokpool.info(tok)["turns_reused"]
    call(*args, **kwargs)
    return tokpool.info(tok)["turns_reused"] - before


def hits(tok, key, text):
    with tokpool.cache_scope(key):
        return reused(tok, tok.encode, text)


@pytest.mark.parametrize(("setting", "outside", "inside"), [("scoped", 0, 2), (True, 2, 2), (False, 0, 0)])
def test_the_setting_says_where_turns_are_reused(tok, setting, outside, inside):
    assert tokpool.configure()["chat_cache"] == "scoped"
    assert tokpool.configure(chat_cache=setting)["chat_cache"] == setting
    assert [reused(tok, tok.encode, chat(1, 2)) for _ in range(2)] == [0, outside]
    assert bool(tokpool.info(tok)["chat_cache_bytes"]) == bool(outside)
    assert [hits(tok, "a", chat(1, 2)) for _ in range(2)] == [0, inside]
    assert bool(tokpool.info(tok)["chat_cache_bytes"]) == bool(inside)


def test_no_turn_is_kept_by_a_tokenizer_without_caches():
    tokpool.configure(cache_bytes=0)
    tok = zoo.fresh_pair("qwen")[1]
    assert [hits(tok, "a", chat(1)) for _ in range(2)] == [0, 0]


def test_only_an_equal_key_finds_a_turn(tok):
    keys = ["", "a", "a\0", "b", "\ud800", "\ud801"]
    assert [hits(tok, key, chat(1, 2)) for key in keys * 2] == [0] * 6 + [2] * 6
    with pytest.raises(TypeError, match="must be a str, not NoneType"):
        hits(tok, None, chat(1))


def test_a_scope_ends_with_its_block(tok):
    with tokpool.cache_scope("outer"):
        tok.encode(chat(1))
        with pytest.raises(ZeroDivisionError), tokpool.cache_scope("inner"):
            1 / reused(tok, tok.encode, chat(1))
        assert reused(tok, tok.encode, chat(1)) == 1
    assert reused(tok, tok.encode, chat(1)) == 0


def test_a_turn_is_found_only_after_the_same_text(tok):
    hits(tok, "a", "x</s>" + chat(1, 2, 3))
    assert hits(tok, "a", "x</s>" + chat(1, 2, 3, 4)) == 3
    assert hits(tok, "a", "x</s>" + chat(1, 9, 3)) == 1
    assert [hits(tok, "a", start + chat(1, 2, 3)) for start in ("", "y</s>", "x</s></s>")] == [0, 0, 0]


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_chat_that_nearly_fills_its_limit_is_reused(side):
    reference, tok = zoo.fresh_pair("gpt2")
    text = ("The internationally recognized representatives " * 9 + tok.eos_token) * 20
    reference.truncation_side = tok.truncation_side = side
    for limit in (len(reference.encode(text)) + 1, 1200, 50):
        with tokpool.cache_scope("a"):
            assert tok(text, truncation=True, max_length=limit) == reference(text, truncation=True, max_length=limit)
    with tokpool.cache_scope("a"):
        assert reused(tok, tok, text, truncation=True, max_length=len(text) // 7) == 20


def test_each_way_to_encode_reuses_turns():
    tok, messages = zoo.fresh_pair("smollm2")[1], [{"role": "user", "content": "The ferry leaves at noon. " * 99}]
    text = tok.apply_chat_template(messages, tokenize=False)
    with tokpool.cache_scope("a"):
        count = [reused(tok, tok.encode, text) for _ in range(2)][1]
        assert reused(tok, tok, [text, text]) == 2 * count > 0
        assert reused(tok, tok.apply_chat_template, messages) == reused(tok, tok.encode_arrow, [text]) == count
        assert reused(tok, tok.encode_chat, messages) >= count


def test_a_scope_follows_its_task_into_the_executor(tok):
    text = chat(*range(50))

    async def ask(awaitable, key):
        with tokpool.cache_scope(key):
            await asyncio.sleep(0)
            await awaitable.encode(text)

    async def together(*keys):
        with ThreadPoolExecutor(1) as executor:
            await asyncio.gather(*(ask(tokpool.AsyncTokenizer(tok, executor), key) for key in keys))

    assert [reused(tok, asyncio.run, together(*keys)) for keys in ("ab", "b", "ca")] == [0, 50, 50]


def test_a_pools_thread_does_not_keep_the_scope_that_it_was_started_in(tok):
    with ThreadPoolExecutor(1) as pool, tokpool.cache_scope("a"):
        tok.encode(chat(1))
        assert pool.submit(reused, tok, tok.encode, chat(1)).result() == 0
        assert pool.submit(contextvars.copy_context().run, reused, tok, tok.encode, chat(1)).result() == 1
        assert pool.submit(hits, tok, "a", chat(1)).result() == 1


def test_a_lower_limit_applies_at_the_next_call(tok):
    hits(tok, "a", chat(1, 2))
    tokpool.configure(chat_cache_bytes=0)
    hits(tok, "a", chat(1, 2))
    assert (tokpool.info(tok)["chat_cache_bytes"], hits(tok, "a", chat(1, 2))) == (0, 0)


def test_past_the_limit_some_conversations_are_kept_whole(tok):
    text = chat(*range(20))
    hits(tok, "first", text)
    limit = tokpool.configure(chat_cache_bytes=50 * tokpool.info(tok)["chat_cache_bytes"])["chat_cache_bytes"]
    for count, least in [(45, 0.8), (75, 0.25), (150, 0.02)]:
        found = [hits(tok, str(key), text) for key in [*range(count)] * 12][2 * count :]
        assert set(found) <= {0, 20} and found.count(20) >= least * len(found)
        assert tokpool.info(tok)["chat_cache_bytes"] <= tokpool.info(tok)["chat_cache_capacity"] == limit


def test_of_a_conversation_past_the_limit_the_start_is_kept(tok):
    tokpool.configure(chat_cache_bytes=10_000)
    assert 0 < [hits(tok, "a", chat(*range(99))) for _ in range(3)][-1] < 99
    assert tokpool.info(tok)["chat_cache_bytes"] <= 10_000


def test_threads_get_the_right_ids_while_conversations_are_dropped():
    reference, tok = zoo.fresh_pair("qwen")
    tokpool.configure(chat_cache_bytes=200_000)
    rng = random.Random(0)
    texts = [chat(*[0] * rng.randrange(30), *rng.choices(range(3), k=rng.randrange(9))) for _ in range(60)]

    def encode(index):
        with tokpool.cache_scope(str(index % 7)):
            return tok.encode(texts[index % 60])

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(encode, range(3000))) == [reference.encode(text) for text in texts] * 50
    assert tokpool.info(tok)["turns_reused"] > 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_has_a_cache_of_its_own(tok):
    hits(tok, "a", chat(1))
    if (child := os.fork()) == 0:
        try:
            os._exit([hits(tok, "a", chat(1)) for _ in range(2)] != [0, 1])
        finally:
            os._exit(2)
    assert (os.waitpid(child, 0)[1], hits(tok, "a", chat(1))) == (0, 1)
