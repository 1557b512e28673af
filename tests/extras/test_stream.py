"""`decode_stream`."""

import copy

import numpy as np
import pytest
import tokpool
import zoo
from hypothesis import given
from hypothesis import strategies as st
from same import is_qualified, qualifies
from strategies import texts


def pieces(tok, ids, **kwargs):
    stream = tok.decode_stream(**kwargs)
    return [*map(stream.step, ids), stream.finish()]


@pytest.mark.parametrize("name", zoo.ALL)
@given(texts, st.booleans())
def test_the_pieces_join_to_the_whole(name, text, skip):
    reference, tok = zoo.pair(name)
    ids = reference.encode(text)
    want = reference.decode(ids, skip_special_tokens=skip, clean_up_tokenization_spaces=False)
    assert "".join(pieces(tok, ids, skip_special_tokens=skip)) == want
    assert "".join(pieces(tok, [ids[:3], np.array(ids[3:], dtype=int)], skip_special_tokens=skip)) == want


@pytest.mark.parametrize("name", ["gpt2", "whisper"])
@given(st.lists(st.integers(90, 255), max_size=80))
def test_random_bytes_join_to_the_whole(name, ids):
    reference, tok = zoo.pair(name)
    assert "".join(pieces(tok, ids)) == reference.decode(ids, clean_up_tokenization_spaces=False)


@pytest.mark.parametrize("name", ["mistral", "t5", "bert", "word suffix"])
def test_a_prompt_gives_context_but_no_text(name):
    tok = zoo.pair(name)[1]
    prompt = tok.encode("the log lists " * 2000 + "two", add_special_tokens=False)
    assert "".join(pieces(tok, tok.encode("customs", add_special_tokens=False), prompt_ids=prompt)) == " customs"


@pytest.mark.parametrize("name", ["gpt2", "whisper"])
def test_only_a_character_that_the_prompts_end_splits_comes_out(name):
    tok = zoo.pair(name)[1]
    ids, broken, later = (tok.encode(text, add_special_tokens=False) for text in ("👩", "a \ufffd\ufffd", " b\ufffd"))
    assert "".join(pieces(tok, ids[1:], prompt_ids=ids[:1])) == "👩"
    assert "".join(pieces(tok, later, prompt_ids=broken)) == " b\ufffd"


def test_skipped_tokens_do_not_push_the_context_out():
    tok = zoo.pair("word suffix")[1]
    first, second = (tok.encode(word, add_special_tokens=False) for word in ("two", "customs"))
    prompt = first + [tok.pad_token_id] * 200
    assert "".join(pieces(tok, second, prompt_ids=prompt, skip_special_tokens=True)) == " customs"


@pytest.mark.parametrize("name", ["mistral", "llama2", "gpt2"])
@given(st.text("aé ᄀ𐀀\x80\ufffd👩", max_size=60))
def test_a_class_with_its_own_decode_streams_runs_of_byte_tokens(name, text):
    reference, tok = zoo.pair(name)
    own, ids = copy.copy(tok), reference.encode(text)
    own._decode = own._decode
    assert "".join(pieces(own, ids)) == reference.decode(ids, clean_up_tokenization_spaces=False)


@qualifies("decoding")
def test_an_invalid_fallback_run_keeps_its_valid_start():
    tok = zoo.pair("mistral")[1]
    ids = tok.convert_tokens_to_ids(["a", "<0x41>", "<0xE2>", "<0x41>", "<0x42>", "a", "<0xE2>"])
    assert pieces(tok, ids) == ["a", "A", "", "\ufffd\ufffd", "\ufffd", "a", "", "\ufffd"]


@pytest.mark.parametrize("name", ["gpt2", "whisper"])
def test_invalid_bytes_are_not_hoarded(name):
    tok = zoo.pair(name)[1]
    out = pieces(tok, [tok.convert_tokens_to_ids("\u00a1")] * 300)
    assert ("".join(out), len(out[-1]) < 4) == ("\ufffd" * 300, True)


@pytest.mark.parametrize("name", ["gpt2", "whisper"])
def test_a_bad_id_leaves_the_stream_usable(name):
    tok = zoo.pair(name)[1]
    stream, ids = tok.decode_stream(), tok.encode("👩", add_special_tokens=False)
    assert tokpool.info(tok)["native_decoding"] == (name == "gpt2" and is_qualified("decoding"))
    stream.step(ids[0])
    for bad, kind in ((-1, OverflowError), ([ids[1], -1], OverflowError), ("a", TypeError), (None, TypeError)):
        with pytest.raises(kind):
            stream.step(bad)
    assert "".join(stream.step(np.int64(id)) for id in ids[1:]) == "👩"


@pytest.mark.parametrize("name", ["gpt2", "whisper"])
@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(
    ("stop", "include", "text", "consumed"),
    [
        (None, False, "one two<|endoftext|> three four", 5),
        ("thr", False, "one two<|endoftext|> ", 4),
        (["thr", "four"], True, "one two<|endoftext|> thr", 4),
        (["two!", ...], False, "one two", 3),
        ([..., "four"], True, "one two<|endoftext|>", 3),
    ],
)
def test_a_stream_says_where_it_stopped(name, at_once, stop, include, text, consumed):
    tok = zoo.pair(name)[1]
    stops = [tok.eos_token_id if each is ... else each for each in stop] if isinstance(stop, list) else stop
    stream = tok.decode_stream(stop=stops, include_stop=include)
    ids = tok.encode("one two<|endoftext|> three four", add_special_tokens=False)
    assert "".join([*map(stream.step, [iter(ids)] if at_once else ids), stream.finish()]) == text
    assert (stream.consumed, stream.stopped) == (consumed, {5: None, 4: "thr", 3: tok.eos_token_id}[consumed])


@pytest.mark.parametrize(
    ("old", "new", "text"), [("one two|", "", "one two three four"), ("two|", "2", "one two2 three four")]
)
def test_text_goes_on_after_a_classs_own_decode_has_shortened_earlier_text(old, new, text):
    own = copy.copy(tok := zoo.pair("gpt2")[1])
    own.decode = lambda ids, **options: tok.decode(ids, **options).replace(old, new)
    assert "".join(pieces(own, tok.encode("one two| three four"))) == text


def test_whispers_text_follows_its_prompt():
    tok = zoo.pair("whisper")[1]
    ids = [*tok.get_prompt_ids("a long list of harbour names").tolist(), *tok.encode(" two barges")]
    assert "".join(pieces(tok, ids, skip_special_tokens=True)) == " two barges"
