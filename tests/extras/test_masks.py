"""What `encode_chat` trains: messages in any form, none lost, each reply whole and with its stop token."""

import copy
import json
import pickle

import pytest
import tokpool
import zoo
from masks import bytewise, calling, say, talk, trained
from same import is_qualified
from tokpool._extras.chats import replies
from tokpool._records.prompts import Chat

pytestmark = pytest.mark.skipif(not is_qualified("rendering"), reason="it needs native rendering")

PROMPT = "{% if add_generation_prompt %}<|assistant|>{% endif %}"


def template(content="{{ m.content }}", calls="", end="<|end|>", after=PROMPT):
    each_call = "{% for call in m.tool_calls or [] %}<call>{{ call.function.name }}" + calls + "</call>{% endfor %}"
    header = (
        "{{ {'system': '<|system|>', 'user': '<|user|>', 'assistant': '<|assistant|>', 'tool': '<|tool|>'}[m.role] }}"
    )
    return "{% for m in messages %}" + header + content + each_call * bool(calls) + end + "{% endfor %}" + after


def runs(source, chat, **options):
    plain, tok = bytewise(source)
    given = copy.deepcopy(chat)
    got = tok.encode_chat(chat, **options)
    assert got.ids == plain.apply_chat_template(got.messages, return_dict=False, **options) and chat == given
    column = tok.encode_arrow([chat] * 9, **options).to_pylist()
    assert column == [{"input_ids": got.ids, "assistant_masks": got.assistant_mask}] * 9
    return trained(plain, got.ids, got.assistant_mask)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


TAKING_CONTENT = {
    "prints it": "{{ m.content }}",
    "adds it to a string": "{{ '' + m.content }}",
    "erases a list": "{{ m.content if m.content is string }}",
    "takes only parts": "{% for part in m.content %}{{ part.text }}{% endfor %}",
}


@pytest.mark.parametrize(
    "content", [str, parts, lambda text: [text], lambda text: [{"type": "input_text", "text": text}]]
)
@pytest.mark.parametrize("way", TAKING_CONTENT)
def test_content_reaches_the_template_in_its_form(way, content):
    assert runs(template(TAKING_CONTENT[way]), talk(content)) == ["Noon.<|end|>", "Dusk.<|end|>"]


def test_parts_are_joined_only_for_a_template_that_takes_none():
    chat = [say("user", "When?"), say("assistant", parts("At", "noon."))]
    assert runs(template(), chat) == ["At\nnoon.<|end|>"]
    assert runs(template(TAKING_CONTENT["takes only parts"]), chat) == ["Atnoon.<|end|>"]


@pytest.mark.parametrize("content", ["", None])
@pytest.mark.parametrize("arguments", [{"to": "Mull"}, '{"to": "Mull"}'])
@pytest.mark.parametrize(
    "calls",
    [
        "{{ call.function.arguments | tojson }}",
        "{{ '' + call.function.arguments }}",
        "{% for key, value in call.function.arguments.items() %}{{ {key: value} | tojson }}{% endfor %}",
    ],
)
def test_arguments_reach_the_template_in_its_form(calls, arguments, content):
    found = runs(template(calls=calls), calling(arguments, content))
    assert found == ['<call>ferry{"to": "Mull"}</call><|end|>', "Dusk.<|end|>"]


def test_older_forms_of_a_call_give_the_same_ids():
    tok, function = (
        bytewise(template(calls="{{ call.function.arguments | tojson }}"))[1],
        {"name": "ferry", "arguments": '{"to": "Mull"}'},
    )
    turns = {"human": "When?", "function_call": json.dumps(function), "observation": "Tide", "gpt": "Dusk."}
    sharegpt = [{"from": speaker, "value": value} for speaker, value in turns.items()]
    older = [
        say("user", "When?"),
        say("assistant", None, function_call=function),
        say("function", "Tide"),
        say("assistant", "Dusk."),
    ]
    wanted = tok.encode_chat(calling({"to": "Mull"}))
    for got in map(tok.encode_chat, (sharegpt, older)):
        assert (got.ids, got.assistant_mask) == (wanted.ids, wanted.assistant_mask)


IMAGE = [*parts("See."), {"type": "image", "url": "a.png"}]


@pytest.mark.parametrize(
    ("source", "chat", "cause"),
    [
        (template(), calling({"to": "Mull"}), "a tool call of message 1"),
        (template(calls=" "), calling({"to": "Mull"}), "a tool call of message 1"),
        (template("{{ m.content if m.role != 'system' }}"), [say("system", "Be brief."), *talk()], "text of message 0"),
        (template("{{ m.content if m.role != 'narrator' }}"), [*talk(), say("narrator", "When?")], "text of message 4"),
        (template("{{ m.content[:20] }}"), [say("user", "When? " * 9), say("assistant", "Noon.")], "text of message 0"),
        (template(), [say("user", "When?"), {"role": "assistant", "text": "Noon."}], "the 'text' of message 1"),
        (template(), [say("user", "When?"), say("Assistant", "Noon."), *talk()], "message 1 stands in a reply's place"),
        (template(), [say("user", IMAGE), say("assistant", "Noon.")], "message 0 has a part of type 'image'"),
        (
            template(calls="{{ call.function.arguments | tojson }}"),
            calling("{to"),
            "in message 1 are not a JSON object",
        ),
        (template(), [say("user", "When?"), say("assistant", "Noon.", weight=0.5)], "weight of message 1"),
    ],
)
def test_what_a_template_leaves_out_is_an_error(source, chat, cause):
    tok = bytewise(source)[1]
    got = tok.encode_chat(chat)
    for read in (lambda: got.replies, lambda: got.assistant_mask, lambda: tok.encode_arrow([talk(), chat])):
        with pytest.raises(ValueError, match=cause):
            read()


def test_a_published_template_that_drops_calls_is_refused():
    with pytest.raises(ValueError, match="a tool call of message 1"):
        _ = zoo.pair("llama3")[1].encode_chat(calling({"to": "Mull"})).assistant_mask


def test_dropped_reasoning_is_no_error():
    source = template("{{ m.content if loop.last else m.content.split('</think>')[-1] }}")
    chat = talk(lambda text: f"<think>Hm.</think>{text}" if text.endswith(".") else text)
    assert runs(source, chat) == ["Noon.<|end|>", "<think>Hm.</think>Dusk.<|end|>"]


def test_the_token_that_follows_an_unclosed_reply_is_trained():
    source = template(calls="{{ call.function.arguments | tojson }}", end=" ")
    assert runs(source, talk()) == ["Noon. <|user|>", "Dusk."]
    assert runs(source, calling({}))[0] == "<call>ferry{}</call> <|tool|>"


@pytest.mark.parametrize(("end", "last", "mask"), [("", "assistant", 1), ("<|end|>", "assistant", 0), ("", "user", 0)])
def test_an_appended_end_is_trained_where_it_ends_a_reply(end, last, mask):
    chats = pytest.importorskip("tokpool._extras.columns.chats")
    chat = talk()[: 2 if last == "assistant" else 3]
    [row] = chats.encode(bytewise(template(end=end))[1], [Chat(chat, {})], str, eos=7).to_pylist()
    assert (row["input_ids"][-1], row["assistant_masks"][-1]) == (7, mask)


def test_every_stretch_of_a_message_is_trained():
    source = (
        "{% for m in messages if m.role != 'tool' %}{{ '<|user|>' if m.role == 'user' else '<|assistant|>' }}"
        "{% for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}"
        "{% for result in messages if m.tool_calls and result.role == 'tool' %}<|tool|>{{ result.content }}</tool>"
        "{% endfor %}{{ m.content }}<|end|>{% endfor %}" + PROMPT
    )
    chat = calling({}, "Wait.")
    call = '<call>{"name": "ferry", "arguments": {}}</call><|tool|>'
    assert runs(source, chat) == [call, "Wait.<|end|>", "Dusk.<|end|>"]
    assert len(bytewise(source)[1].encode_chat(chat).replies) == 2


def test_no_header_is_trained():
    assert runs(template(after="<|assistant|>"), talk()) == ["Noon.<|end|>", "Dusk.<|end|>"]
    assert runs(template(), [*talk()[:2], say("assistant", "Dusk.")]) == ["Noon.<|end|>", "Dusk.<|end|>"]


def test_a_message_of_weight_0_is_a_reply_that_is_not_trained():
    chat = talk()
    chat[1]["weight"], chat[3]["weight"] = 0, 1
    got = bytewise(template())[1].encode_chat(chat)
    assert runs(template(), chat) == ["Dusk.<|end|>"] and len(got.replies) == 2
    assert pickle.loads(pickle.dumps(got)).assistant_mask == got.assistant_mask


def test_a_result_that_was_pickled_without_weights_opens():
    assert tokpool.EncodedChat([5, 6, 7], [], [(1, 3)]).assistant_mask == [0, 1, 1]


def test_a_chat_that_fits_is_kept_whole():
    chat = [say("assistant", "Hello."), say("system", "Be brief."), *talk()]
    tok = bytewise(template())[1]
    length = len(tok.encode_chat(chat).ids)
    assert [tok.encode_chat(chat, max_tokens=length - less).messages for less in (0, 1)] == [chat, talk()]


def test_plain_chats_need_no_python_for_each_reply(monkeypatch):
    tok, chat = zoo.pair("smollm2")[1], [say("system", "Be brief."), *talk(lambda text: f" {text} é\n")]
    weighted = tok.encode_chat([message | {"weight": 1} for message in chat]).replies
    monkeypatch.setattr(replies, "find", None)
    assert tok.encode_chat(chat).replies == weighted


@pytest.mark.parametrize("source", [template(), template(end=" "), template(after="<|assistant|>")])
def test_replies_are_the_same_when_jinja2_renders(source):
    natively, before = runs(source, talk()), tokpool.configure()
    tokpool.configure(native_templates=False)
    try:
        # Another text, so that nothing is known of it yet.
        assert runs(source + "{# again #}", talk()) == natively
    finally:
        tokpool.configure(**before)
