"""Where each of the assistant's messages lies in a rendered chat.

A reply starts where the text of the chat before it ends, generation prompt included, and it ends where the text of
the chat up to it does. Those texts take long to make for every reply, and many templates write a message differently
once others follow. So each is compared only around the message, at the place where the template's loop wrote that,
and what it shows is used again for later messages in the same surroundings. No message's text is searched for.
"""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

from tokpool._templates.template import Stretches

Span = tuple[int, int]
# From messages and `add_generation_prompt`. The stretches are empty if they are not known, and None is for an error.
Render = Callable[[Sequence[Any], bool], tuple[str, Stretches] | None]
# A text, and whether it lies after an edge or before it.
_Margin = tuple[str, bool]

# Two texts that differ inside one of these have none of it in common: a tag, a word, or any other character.
_UNIT = re.compile(r"<[^<>\s]*>|\[[^\[\]\s]*\]|\w+|.", re.DOTALL)
_PLAIN_REPLY = "PlainReply"
_PLAIN_EXCHANGE = ({"role": "assistant", "content": _PLAIN_REPLY}, {"role": "user", "content": "0"})


def field(message: Any, name: str) -> Any:
    return message.get(name) if hasattr(message, "get") else getattr(message, name, None)


def find(messages: Sequence[Any], text: str, stretches: Stretches, render: Render) -> list[Span]:
    """In characters of `text`, which is what all the messages render to."""
    roles = [field(message, "role") for message in messages]
    replies = [index for index, role in enumerate(roles) if role == "assistant"]
    if all(index in stretches for index in replies):
        chat = _Chat(messages, roles, text, stretches, render)
        spans = [(chat.start_of(index), chat.end_of(index)) for index in replies]
    else:
        spans = [_by_prefixes(messages, index, text, render) for index in replies]
    spans = [(start, max(start, end)) for start, end in spans]
    if any(later[0] < earlier[1] for earlier, later in itertools.pairwise(spans)):
        raise ValueError("the template does not write the assistant's messages one after the other")
    return spans


class _Chat:
    def __init__(self, messages: Sequence[Any], roles: list[Any], text: str, places: Stretches, render: Render) -> None:
        self._messages, self._roles, self._text, self._places, self._render = messages, roles, text, places, render
        # For messages in the same surroundings: the texts between the edge of a turn and that of its reply.
        self._leads: dict[Any, list[_Margin]] = {}
        self._tails: dict[Any, list[_Margin]] = {}

    def start_of(self, index: int) -> int:
        edge, surroundings = self._places[index][0], (self._roles[index - 1] if index else None, self._calls(index))
        found = _past_margin(self._text, edge, self._leads.get(surroundings, ()))
        if found is None:
            self._leads[surroundings] = self._probe_start(index)
            found = _past_margin(self._text, edge, self._leads[surroundings])
        assert found is not None
        return found

    def end_of(self, index: int) -> int:
        start, edge, own_end = self._places[index]
        surroundings = (*self._roles[index + 1 : index + 2], self._calls(index))
        end = _past_margin(self._text, edge, self._tails.get(surroundings, ())) if own_end == edge else None
        if end is None:
            end = self._probe_end(index)
            self._tails[surroundings] = [_margin(self._text, edge, end)]
        while end > start and self._text[end - 1].isspace():
            end -= 1
        return end

    def _calls(self, index: int) -> bool:
        calls = field(self._messages[index], "tool_calls")
        return hasattr(calls, "__len__") and len(calls) > 0

    def _probe(self, messages: Sequence[Any], prompt: bool) -> tuple[str, Stretches]:
        return self._render(messages, prompt) or ("", {})

    def _probe_start(self, index: int) -> list[_Margin]:
        text, edge, before = self._text, self._places[index][0], list(self._messages[:index])
        asking, places = self._probe(before, True)
        if not places:
            # The loop has written no message yet, so the prompt is taken from after one.
            before.append(_PLAIN_EXCHANGE[1])
            asking, places = self._probe(before, True)
        if not places:
            raise ValueError(f"the template gives no generation prompt after the first {index} messages")
        last = max(places)
        if last < index and last in self._places and text.startswith(asking[places[last][0] :], self._places[last][0]):
            return [_margin(text, edge, self._places[last][0] + len(asking) - places[last][0])]
        prompt = (
            asking[max(end for _, end, _ in places.values()) :]
            or asking[_common(asking, self._probe(before, False)[0]) :]
        )
        header = self._header(index, prompt)
        written = text[edge : self._places[index][1]]
        leads = [header, written[: _along(header, written)[1]]]
        return [(lead, True) for lead in ([prompt, *leads] if prompt.startswith(header) else leads)]

    def _header(self, index: int, prompt: str) -> str:
        """What stands for the prompt in the history, as a plain reply shows, whatever this one holds.

        It may lack a part of the prompt, have other white space, or follow a preamble in the loop's first turn.
        """
        plain, places = self._probe([*self._messages[:index], *_PLAIN_EXCHANGE], False)
        if index not in places:
            raise ValueError(f"the template does not render a plain reply after the first {index} messages")
        lead = plain[places[index][0] : places[index][1]].rsplit(_PLAIN_REPLY, 1)[0]
        first = next((unit for unit in _UNIT.findall(prompt) if not unit.isspace()), "")
        starts = {0, *(unit.start() for unit in _UNIT.finditer(lead) if unit[0] == first)}
        matches = ((*_along(prompt, lead[start:]), start) for start in starts)
        return lead[: max((units, start + length) for units, length, start in matches)[1]]

    def _probe_end(self, index: int) -> int:
        text, (start, edge, own_end) = self._text, self._places[index]
        closed, places = self._probe(self._messages[: index + 1], False)
        if index not in places:
            return own_end
        if text.startswith(reply := closed[places[index][0] :].rstrip(), start):
            return start + len(reply)
        # Some templates close a turn when they open the next.
        closing = closed[places[index][1] :].rstrip()
        return edge + len(closing) if own_end == edge and text.startswith(closing, edge) else own_end


def _margin(text: str, edge: int, place: int) -> _Margin:
    return (text[edge:place], True) if place >= edge else (text[place:edge], False)


def _past_margin(text: str, edge: int, margins: Sequence[_Margin]) -> int | None:
    """The far side of the first of the margins that is at this edge."""
    for margin, after in margins:
        if after and text.startswith(margin, edge):
            return edge + len(margin)
        if not after and text.endswith(margin, 0, edge):
            return edge - len(margin)
    return None


def _common(first: str, second: str) -> int:
    """The length of the whole units with which both start."""
    length = 0
    for ours, theirs in zip(_UNIT.finditer(first), _UNIT.finditer(second), strict=False):
        if ours[0] != theirs[0]:
            break
        length = ours.end()
    return length


def _along(pattern: str, text: str) -> tuple[int, int]:
    """How many of the pattern's units the text starts with, white space aside, and how far that reaches in the text."""
    count = pattern_end = text_end = 0
    units = ((unit for unit in _UNIT.finditer(each) if not unit[0].isspace()) for each in (pattern, text))
    for wanted, found in zip(*units, strict=False):
        if wanted[0] != found[0]:
            break
        count, pattern_end, text_end = count + 1, wanted.end(), found.end()
    return count, text_end + _common(pattern[pattern_end:], text[text_end:])


def _by_prefixes(messages: Sequence[Any], index: int, text: str, render: Render) -> Span:
    """Where no loop shows the message's place, the template must only ever append."""
    before, after = render(messages[:index], True), render(messages[: index + 1], False)
    if before is None or after is None:
        raise ValueError(f"the template does not render the chat up to message {index}")
    if not text.startswith(before[0]) or not text.startswith(after[0].rstrip()):
        raise ValueError(
            f"the template rewrites the chat up to message {index} when more follows, and tokpool cannot see where "
            "its loop writes each message"
        )
    return len(before[0]), len(after[0].rstrip())
