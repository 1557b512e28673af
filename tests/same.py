"""Holds a call on tokpool against the same call on transformers."""

import contextlib
import os
import sys
from unittest import mock

import jinja2
import pytest
import transformers
from tokpool._fingerprints import check
from tokpool._state.shared import SharedBackend
from transformers.utils import chat_template_utils

# The values of `sanitize_control_tokens` that this release takes.
SANITIZING = [False, True] if hasattr(chat_template_utils, "_CONTROL_TOKEN_START") else [False]


def is_qualified(*groups):
    """Whether this release of transformers has passed the tests of these groups, so that they must be native."""
    return set(groups) <= set(check.RECORD["releases"].get(transformers.__version__, ()))


def qualifies(*groups, needs=()):
    """For a test that asserts native calls. `tools/qualify.py` runs it for these groups."""
    skip = pytest.mark.skipif(not is_qualified(*groups, *needs), reason="this release has not been qualified for it")
    return lambda test: skip(pytest.mark.qualifies(*groups)(test))


def is_native(call):
    """Whether the call runs none of the methods of transformers' tokenizer classes."""
    root, entered = os.path.dirname(transformers.__file__), []

    def note(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(root) and "Tokenizer" in code.co_qualname:
            entered.append(code.co_qualname)

    sys.setprofile(note)
    try:
        call()
    finally:
        sys.setprofile(None)
    return not entered


def compares(tok):
    """Whether each call still looks for edits of the backend."""
    tok.encode("a"), tok.encode("a")
    with mock.patch.object(SharedBackend, "compare", autospec=True, side_effect=SharedBackend.compare) as compare:
        tok.encode("a")
    return compare.called


def plain(value):
    """Arrays and `BatchEncoding`s as values that compare by type, shape, order and content."""
    if hasattr(value, "tolist"):
        return (
            str(value.dtype),
            tuple(value.shape),
            [plain(row) for row in value] if value.dtype == object else value.tolist(),
        )
    if hasattr(value, "items"):
        return type(value), [(key, plain(item)) for key, item in value.items()]
    return value


def alignments(encoding, depth=2):
    names = ("ids", "type_ids", "tokens", "offsets", "word_ids", "attention_mask", "special_tokens_mask", "n_sequences")
    windows = [alignments(window, depth - 1) for window in encoding.overflowing] if depth else None
    spans = [(encoding.token_to_sequence(i), encoding.char_to_token(i), encoding.word_to_chars(i)) for i in range(4)]
    return [getattr(encoding, name) for name in names], spans, len(encoding), windows


def assert_same(tokenizers, call):
    """Returns the result. Neither side may raise."""
    want, got = map(call, tokenizers)
    assert plain(got) == plain(want)
    return got


def assert_same_outcome(tokenizers, call):
    """For input that may be refused. Returns the result, or None if both raise."""
    reference, pooled = tokenizers
    try:
        want = call(reference)
    except BaseException as error:
        panicked = not isinstance(error, Exception)
        expected = ValueError if panicked else type(error)
        try:
            call(pooled)
        except expected:
            return None
        assert panicked, f"transformers raises {error!r}, and tokpool does not"
        return None
    got = call(pooled)
    assert plain(got) == plain(want)
    return got


@contextlib.contextmanager
def jinja_renders():
    """A list with an entry for each time that Jinja2 renders."""
    with mock.patch.object(
        jinja2.Template, "new_context", autospec=True, side_effect=jinja2.Template.new_context
    ) as spy:
        yield spy.call_args_list
