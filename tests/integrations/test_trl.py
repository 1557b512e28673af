"""`encode_chat` on the templates that TRL ships. Their `{% generation %}` tags are an oracle that others wrote."""

import contextlib
import importlib.metadata
import re

import pytest
from masks import bytewise, calling, stretches, talk, trained

try:
    TEMPLATES = {file.stem: file.read_text() for file in importlib.metadata.files("trl") if file.suffix == ".jinja"}
except importlib.metadata.PackageNotFoundError:
    pytest.skip("it needs TRL", allow_module_level=True)

PARAMETERS = {"type": "object", "properties": {"to": {"type": "string", "description": "A port."}}, "required": ["to"]}
TOOLS = [{"type": "function", "function": {"name": "ferry", "description": "Times.", "parameters": PARAMETERS}}]
CHATS = [
    (talk(), None, ["Noon.", "Dusk."]),
    (calling({"to": "Mull"}), TOOLS, ["Mull", "Dusk."]),
    (calling({"to": "Mull"}, "Wait."), TOOLS, ["Wait.", "Mull", "Dusk."]),
]


def by_its_tags(source, chat, tools, words):
    """The ids and the mask, if the template takes this chat and its tags cover the assistant's words."""
    plain = bytewise(source)[0]
    with contextlib.suppress(Exception):
        found = plain.apply_chat_template(chat, tools=tools, return_assistant_tokens_mask=True)
        ids, mask = found["input_ids"], found["assistant_masks"]
        return (ids, mask) if all(word in "".join(trained(plain, ids, mask)) for word in words) else None


def test_all_that_the_tags_train_is_trained_but_for_what_the_prompt_gives():
    compared = 0
    for name, source in TEMPLATES.items():
        untagged = re.sub(
            r"(\{%-?\s*)(end)?generation", lambda tag: tag[1] + ("endif" if tag[2] else "if true"), source
        )
        for chat, tools, words in CHATS if untagged != source else ():
            oracle = by_its_tags(source, chat, tools, words)
            if not oracle or (got := bytewise(untagged)[1].encode_chat(chat, tools=tools)).ids != oracle[0]:
                continue
            compared += 1
            plain, ours = bytewise(source)[0], got.assistant_mask
            learnt = "".join(trained(plain, got.ids, ours))
            assert all(word in learnt for word in words) and not re.search("When|Tide", learnt), name
            for start, end in stretches(oracle[1]):
                lacking = [got.ids[at] for at in range(ours.index(1, start, end), end) if not ours[at]]
                assert not plain.decode(lacking).strip(), name
    assert compared > 200


def test_a_plain_exchange_has_its_replies_as_a_string_or_as_parts():
    compared = 0
    for name, source in TEMPLATES.items():
        plain, tok = bytewise(source)
        try:
            text = plain.apply_chat_template(talk(), tokenize=False)
        except Exception:
            continue
        for content in (str, lambda text: [{"type": "text", "text": text}]) if "Noon." in text else ():
            got = tok.encode_chat(talk(content))
            first, second = trained(plain, got.ids, got.assistant_mask)
            assert "Noon." in first and "Dusk." in second and not re.search("When|back|'type'", first + second), name
            compared += 1
    assert compared > 350
