"""Chat templates are rendered natively as Jinja2 renders them, and otherwise by transformers."""

import copy
import os
import re
import time

import jinja2
import pytest
import tokpool
import zoo
from same import assert_same
from template_maker import Maker
from tokpool import _chat
from transformers import tokenization_utils_base
from transformers.utils.chat_template_utils import _compile_jinja_template

native_only = pytest.mark.skipif(not _chat.TESTED, reason="this release of transformers renders for itself")

TEMPLATE = """{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}{{ documents }}{{ mood }}
{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}{% generation %}{{ m.content | trim }}
{%- endgeneration %}{% else %}{{ m.content }}{% endif %}{{ eos_token }}{% endfor %}
{%- if add_generation_prompt %}<assistant>{% endif %}"""
CHAT = [{"role": "user", "content": "Héllo 日本"}, {"role": "assistant", "content": " Yes, 😀 well "}]
TOOL = {"name": "f", "parameters": {"x": [1.0, 1e22, 10**30, None]}}


def slow_renders(tok):
    return sum(n for call, n in tokpool.info(tok)["slow_calls"].items() if call.startswith("apply_chat_template"))


def outcome(tok, *args, **kwargs):
    try:
        return tok.apply_chat_template(*args, **kwargs)
    except Exception as error:
        return type(error), re.sub(r"0x\w+", "", str(error))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"tokenize": False},
        {"tokenize": False, "tools": (TOOL,), "documents": [{"text": "d"}], "mood": 1.5, "eos_token": "mine"},
        {"add_generation_prompt": True, "return_dict": False},
        {"continue_final_message": True},
        {"return_assistant_tokens_mask": True},
        {"return_assistant_tokens_mask": True, "truncation": True, "max_length": 19},
        {"return_assistant_tokens_mask": True, "padding": "max_length", "max_length": 99, "return_tensors": "np"},
    ],
)
@pytest.mark.parametrize("conversation", [CHAT, [CHAT, CHAT * 2]])
@pytest.mark.parametrize("name", ["roberta", "llama2"])
def test_the_usual_forms_are_exact_and_native(name, conversation, arguments):
    tokenizers, given = zoo.pair(name), copy.deepcopy(conversation)
    before = slow_renders(tokenizers[1])
    assert assert_same(tokenizers, lambda t: t.apply_chat_template(given, chat_template=TEMPLATE, **arguments))
    assert given == conversation
    assert slow_renders(tokenizers[1]) - before == (0 if _chat.TESTED else 1)


def nested(depth):
    return [nested(depth - 1)] if depth else []


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ raise_exception('no') }}", None),
        ("{% if %}", None),
        ("{{ x.__class__.__mro__ }}", "a"),
        ("{{ x.append(1) }}", []),
        ("{{ x | wordwrap(1) }}", "a b"),
        ("{{ x }}", {1, 2}),
        ("{{ x }}", CYCLE),
        ("{{ x | tojson }}", nested(300)),
        ("{{ range(10 ** 6) | length }}", None),
        ("{{ (x * 200000000) | length }}", "a"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", None),
    ],
)
def test_what_is_doubtful_is_left_to_transformers(template, value):
    stock, tok = zoo.pair("gpt2")
    before = slow_renders(tok)
    expected, found = (outcome(t, CHAT, chat_template=template, tokenize=False, x=value) for t in (stock, tok))
    assert found == expected or found[0] is expected[0] is RecursionError
    assert slow_renders(tok) == before + 1


@native_only
@pytest.mark.parametrize(
    ("owner", "name"), [(tokenization_utils_base, "render_jinja_template"), (jinja2.Template, "render")]
)
def test_a_patched_rendering_function_is_called(monkeypatch, owner, name):
    tok, original, calls = zoo.pair("gpt2")[1], getattr(owner, name), []
    tok.apply_chat_template(CHAT, chat_template=TEMPLATE)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs))
    tok.apply_chat_template(CHAT, chat_template=TEMPLATE)
    assert calls == [1]


@native_only
@pytest.mark.parametrize("use", ["'a' | upper", "'a' | map('upper') | join", "'a' | map(name) | join"])
def test_a_filter_replaced_later_is_used(monkeypatch, use):
    template, tok = "{{ " + use + " }}", zoo.pair("gpt2")[1]

    def render(tok):
        return tok.apply_chat_template(CHAT, chat_template=template, tokenize=False, name="upper")

    before = slow_renders(tok)
    assert (render(tok), slow_renders(tok)) == ("A", before)
    monkeypatch.setitem(_compile_jinja_template(template).environment.filters, "upper", lambda _: "mine")
    assert assert_same(zoo.pair("gpt2"), render)
    assert slow_renders(tok) == before + 1


@native_only
def test_native_rendering_can_be_switched_off():
    tok = zoo.pair("gpt2")[1]
    before = slow_renders(tok)
    tokpool.configure(native_templates=False)
    try:
        text = tok.apply_chat_template(CHAT, chat_template=TEMPLATE, tokenize=False)
    finally:
        tokpool.configure(native_templates=True)
    assert text == tok.apply_chat_template(CHAT, chat_template=TEMPLATE, tokenize=False)
    assert slow_renders(tok) == before + 1


def test_named_templates_and_later_changes():
    def render(tok):
        tok = copy.copy(tok)
        tok.chat_template = {"default": "plain", "tool_use": "tools", "other": "{{ eos_token }}"}
        forms = ({}, {"tools": [TOOL]}, {"chat_template": "other"})
        texts = [tok.apply_chat_template(CHAT, tokenize=False, **form) for form in forms]
        tok.chat_template["default"] = "changed"
        return [*texts, tok.apply_chat_template(CHAT, tokenize=False)]

    assert assert_same(zoo.pair("gpt2"), render) == ["plain", "tools", "<|endoftext|>", "changed"]


@native_only
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_random_templates():
    """`TEMPLATE_SECONDS` and `TEMPLATE_SEED` make a longer or another run."""
    stock, tok = zoo.pair("gpt2")
    maker, end = Maker(os.environ.get("TEMPLATE_SEED", "0")), time.time() + int(os.environ.get("TEMPLATE_SECONDS", 0))
    renders, native, differences = 0, 0, []
    while (renders < 3000 or time.time() < end) and len(differences) < 10:
        template = maker.template()
        for _ in range(4):
            arguments = {"conversation": maker.messages(), "chat_template": template, **maker.variables()}
            before = slow_renders(tok)
            found = outcome(tok, tokenize=False, **arguments)
            renders += 1
            if slow_renders(tok) == before:
                native += 1
                if found != (expected := outcome(stock, tokenize=False, **arguments)):
                    differences.append((arguments, found, expected))
                    break
    print(f"{renders} renders, {native} native", *differences, sep="\n")
    assert not differences
    assert native > renders / 4
