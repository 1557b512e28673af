"""Length alone never sends a chat to Jinja2, and a template that runs away can be stopped."""

import signal
import sys

import pytest
import zoo
from same import assert_same, jinja_renders, qualifies

TURN = "The barge leaves at noon. " * 60


def chat(count, text=TURN):
    return [{"role": ("user", "assistant")[index % 2], "content": f"{index} {text}"} for index in range(count)]


def render(source, messages):
    return lambda tok: tok.apply_chat_template(messages, chat_template=source, tokenize=False)


def for_each_message(body):
    start = "{% set ns = namespace(a='', b='', all=[]) %}{% for m in messages %}"
    return start + body + "{% endfor %}{{ ns.a }}{{ ns.b }}"


@pytest.mark.slow
@qualifies("rendering")
@pytest.mark.parametrize(
    ("body", "count"),
    [
        (
            "{% for i in range(loop.index0, -1, -1) %}{{ i if i == -1 or i == -2 or i == -3 or i == 1 }}{% endfor %}",
            1700,
        ),
        ("{% for c in m.content %}{{ c if c == '7' or c == '8' }}{% endfor %}", 1300),
        ("{% set ns.a = ns.a ~ m.role ~ m.content %}{% set ns.b = m.content + ns.b %}", 1300),
        ("{% set ns.a = '(' + ns.a + m.content + ')' %}", 1300),
        ("{% set ns.all = ns.all + [m] %}{{ ns.all | length }}", 2600),
    ],
)
def test_templates_that_go_through_the_chat_for_each_message(body, count):
    with jinja_renders() as renders:
        assert assert_same(zoo.pair("gpt2"), render(for_each_message(body), chat(count)))
    assert len(renders) == 1


@qualifies("rendering")
def test_replies_are_found_natively_under_a_loop_inside_a_loop():
    source = "{% for m in messages %}{% for n in messages %}{% endfor %}<{{ m.role }}>{{ m.content }}{{ eos_token }}"
    source += "{% endfor %}{{ '<assistant>' if add_generation_prompt }}"
    with jinja_renders() as renders:
        assert len(zoo.pair("gpt2")[1].encode_chat(chat(2600, "Yes."), chat_template=source).replies) == 1300
    assert not renders


@qualifies("rendering")
def test_a_long_string_stays_as_it_was_when_others_are_made_of_it():
    body = "{% set old = ns.a %}{% set ns.a = old ~ m.content %}{% set ns.b = 'é' ~ old ~ 'x' %}"
    body += "{% set c = 'y' ~ ns.a %}{{ [old, ns.a, c, c ~ c] | join }}"
    with jinja_renders() as renders:
        assert_same(zoo.pair("gpt2"), render(for_each_message(body), chat(30)))
    assert len(renders) == 1


@qualifies("rendering")
@pytest.mark.parametrize("widest", ["a", "\x80", "\xff", "\u0100", "\uffff", "\U00010000"])
def test_a_long_text_is_the_string_that_python_would_make(widest):
    for place in range(70):
        messages = chat(1, TURN * 6 + widest + "." * place + widest * (place % 40))
        want, got = map(render("{{ messages[0].content }}", messages), zoo.pair("gpt2"))
        assert (got, got.isascii(), sys.getsizeof(got)) == (want, want.isascii(), sys.getsizeof(want.encode().decode()))


ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% for c in range(99999) %}" + "{% endfor %}" * 3


class StopError(Exception):
    pass


@qualifies("rendering")
@pytest.mark.parametrize(("count", "reaches_jinja"), [(1, True), (50_000, False)])
def test_a_signal_stops_a_template_that_runs_away(count, reaches_jinja):
    """A short chat's budget ends, and a long one's would last for minutes."""

    def handler(*_):
        if renders or not reaches_jinja:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise StopError

    tok, messages, before = zoo.pair("gpt2")[1], chat(count, ""), signal.signal(signal.SIGALRM, handler)
    try:
        with jinja_renders() as renders, pytest.raises(StopError):
            signal.setitimer(signal.ITIMER_REAL, 0.5, 0.05)
            render(ENDLESS, messages)(tok)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert bool(renders) == reaches_jinja
