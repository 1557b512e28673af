"""Ctrl-C at each step at which Python could raise it leaves the tokenizer as before a method or as after it."""

import gc
import itertools
import sys

import pytest
import tokpool
import transformers
from model_classes import build
from own_class import WAYS, plain, state
from same import compares
from tokenizers import normalizers


def interrupted(call, tok, at):
    """As the `at`-th function starts or a built-in one returns. False if there are fewer."""
    steps = itertools.count(1)

    def on_event(frame, event, _):
        if event in ("call", "c_return") and next(steps) == at:
            raise KeyboardInterrupt

    try:
        sys.setprofile(on_event)
        call(tok)
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(steps) > at


@pytest.fixture(autouse=True)
def no_finalizers(monkeypatch):
    """An interrupt that lands in one is only printed."""
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)
    gc.disable()
    yield
    gc.enable()


def read(tok):
    return tok._tokenizer.encode("ab").ids, tok("ab", truncation=True, max_length=1, tokenizer_kwargs={})


def count(tok):
    tok.calls += 1


EDITS = [
    lambda tok: setattr(tok, "padding_side", "left"),
    lambda tok: tok._tokenizer.enable_truncation(3),
    lambda tok: setattr(tok._tokenizer, "normalizer", normalizers.Lowercase()),
    count,
    lambda tok: tok.add_tokens(["<t1>"]),
    lambda tok: setattr(tok, "pad_token", "<t1>"),
    lambda tok: setattr(tok._tokenizer.model, "dropout", 1.0),
]


def after(edits):
    tok = plain()
    for edit in edits:
        edit(tok)
    return state(tok)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("earlier_calls", [0, 1])
def test_a_method_that_only_reads_changes_nothing(way, earlier_calls):
    want = after([])
    for at in itertools.count(1):
        tok = tokpool.wrap(plain())
        for _ in range(earlier_calls):
            WAYS[way](tok, read)
        if not interrupted(lambda tok: WAYS[way](tok, read), tok, at):
            break
        assert (state(tok), tok.run(state)) == (want, want), at
    assert at > 100
    assert not compares(tok)


@pytest.mark.parametrize("way", WAYS)
def test_a_method_that_edits_leaves_its_edits_up_to_some_point(way):
    wanted, reached = [after(EDITS[:done]) for done in range(len(EDITS) + 1)], set()
    for at in itertools.count(1):
        tok = tokpool.wrap(plain())
        tok.run(read)
        if not interrupted(lambda tok: WAYS[way](tok, lambda self: [edit(self) for edit in EDITS]), tok, at):
            break
        got = state(tok)
        assert got in wanted and tok.run(state) == got, at
        reached.add(wanted.index(got))
    assert len(reached) == len(wanted)


def test_a_kept_backend_stays_the_tokenizers():
    want = after(EDITS[2:5:2])
    for at in itertools.count(1):
        tok = tokpool.wrap(plain())
        [kept] = tok.run(lambda self: [self._tokenizer])
        if not interrupted(EDITS[4], tok, at):
            break
        EDITS[4](tok)
        kept.normalizer = normalizers.Lowercase()
        assert (state(tok), kept.encode("<t1>").ids) == (want, [len(tok) - 1]), at


def test_a_call_that_switches_modes_leaves_no_trace():
    reference = build(transformers.NllbTokenizer)
    tok = tokpool.wrap(reference)

    def traces(tok):
        return tok.backend_tokenizer.to_str(), tok.prefix_tokens, tok.encode("a", tokenizer_kwargs={})

    want = traces(reference)
    for at in itertools.count(1):
        if not interrupted(lambda tok: tok(text_target="a", truncation=True, max_length=5), tok, at):
            break
        assert traces(tok) == want, at
    assert at > 100
