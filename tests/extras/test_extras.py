"""`truncate_text`, `token_bytes` and stop strings."""

import numpy as np
import pytest
import tokpool
import zoo
from hypothesis import given
from hypothesis import strategies as st
from strategies import texts
from transformers import PreTrainedTokenizerFast


@pytest.mark.parametrize("name", ["llama3", "bert", "t5", "mistral", "python part"])
@given(texts, st.integers(0, 30), st.sampled_from(["right", "left"]))
def test_a_text_is_cut_to_what_fits_and_no_shorter(name, text, budget, side):
    reference, tok = zoo.pair(name)

    def fits(text):
        return len(reference.encode(text, add_special_tokens=False)) <= budget

    part = tok.truncate_text(text, budget, side)
    longer = text[: len(part) + 1] if side == "right" else text[-len(part) - 1 :]
    assert fits(part)
    assert text.startswith(part) if side == "right" else text.endswith(part)
    assert part == text if fits(text) else not fits(longer)


@pytest.mark.parametrize("name", ["llama3", "bert", "t5", "mistral"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_a_large_budget_is_met_exactly_with_few_passes(name, side):
    reference, tok = zoo.pair(name)
    text = "".join(f"{zoo.TEXT[n % 17 :]}{' ' * (n % 5)}{n**3}" for n in range(120))
    for budget in range(257, min(len(reference.encode(text)) - 9, 3000), 211):
        before = tokpool.info(tok)["tokens_encoded"]
        part = tok.truncate_text(text, budget, side)
        if (name, side) == ("llama3", "right"):
            assert tokpool.info(tok)["tokens_encoded"] - before < 3 * budget + 1500
        longer = text[: len(part) + 1] if side == "right" else text[-len(part) - 1 :]
        counts = [len(reference.encode(each, add_special_tokens=False)) for each in (part, longer)]
        assert counts[0] <= budget < counts[1] and part in longer


@pytest.mark.parametrize("name", ["gpt2", "whisper", "mistral", "t5", "bert", "word suffix"])
def test_a_tokens_bytes_are_what_it_adds_to_a_text(name):
    reference, tok = zoo.pair(name)
    ids = reference.encode(
        "the log lists 👩 two barges" if name in ("gpt2", "mistral") else "the log lists", add_special_tokens=False
    )
    whole = reference.decode(ids * 3, clean_up_tokenization_spaces=False).encode()
    pieces = tok.token_bytes(ids)
    assert (b"".join(pieces) in whole, len(b"".join(pieces))) == (True, (len(whole) + 1) // 3)
    assert [tok.token_bytes(id) for id in np.array(ids)] == tok.token_bytes(np.array(ids)) == pieces
    assert tok.token_bytes(10**7) == b""


@pytest.mark.parametrize("name", ["gpt2", "whisper"])
@given(st.text("ab é", max_size=20), st.lists(st.text("ab é", min_size=1, max_size=4), min_size=1, max_size=3))
def test_a_stream_ends_before_the_first_stop_string(name, text, stops):
    tok = zoo.pair(name)[1]
    ends = [(text.find(stop) + len(stop), text.find(stop), stop) for stop in stops if stop in text]
    _, start, stop = min(ends, default=(0, len(text), None))
    stream, ids, sent = tok.decode_stream(stop=stops), tok.encode(text, add_special_tokens=False), ""
    for count, id in enumerate(ids, 1):
        sent += stream.step(id)
        held = tok.decode(ids[:count]).rstrip("\ufffd")[len(sent) :]
        assert stream.stopped or any(stop.startswith(held) for stop in stops)
    assert (sent + stream.finish(), stream.stopped) == (text[:start], stop)
    assert stop is None or stream.step(ids) == ""
    assert tok.decode_stream().stopped is None


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda t: t.truncate_text(b"a", 1), TypeError, "text must be a str"),
        (lambda t: t.truncate_text("a", 1.5), TypeError, "max_tokens"),
        (lambda t: t.truncate_text("a", -1), ValueError, "max_tokens"),
        (lambda t: t.truncate_text("a", 1, "middle"), ValueError, "side"),
        (lambda t: t.token_bytes(-1), OverflowError, "id_or_ids"),
        (lambda t: t.token_bytes("a"), TypeError, "id_or_ids"),
        (lambda t: t.decode_stream(stop=["a", ""]), ValueError, "stop"),
        (lambda t: t.decode_stream(stop=[5.0]), TypeError, "stop"),
    ],
)
def test_a_bad_argument_is_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call(zoo.pair("qwen")[1])


def test_the_models_own_class_keeps_its_names():
    own = dict.fromkeys(("truncate_text", "token_bytes", "decode_stream"), lambda self: "its own")
    tok = tokpool.wrap(type("Own", (PreTrainedTokenizerFast,), own)(tokenizer_object=zoo.SHAPES["qwen"][1]()))
    assert {getattr(tok, name)() for name in own} == {"its own"}
