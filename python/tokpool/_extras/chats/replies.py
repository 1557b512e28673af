"""Where each of the assistant's messages lies in a rendered chat.

A reply starts where the text of the chat before it ends, generation prompt included, and it ends where the text of
the chat up to it does. Those texts take long to make for every reply, and many templates write a message differently
once others follow. So they are compared only for a small probe with the reply's surroundings. That shows the
*margins*: the texts between the edges of the message's stretch and those of its reply. Where a chat has other
margins, it is probed itself. No message's text is searched for.
"""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tokpool._extras.chats.forms import CALL, Kind, form_of, leading_up_to, sample
from tokpool._extras.chats.rendering import LEADING, Located, Renderer
from tokpool._native import Layout
from tokpool._records.messages import Message, texts_of

Span = tuple[int, int]
# A text, and whether it lies after an edge or before it.
_Margin = tuple[str, bool]

# Two texts that differ inside one of these have none of it in common: a tag, a word, or any other character.
_UNIT = re.compile(r"<[^<>\s]*>|\[[^\[\]\s]*\]|\w+|.", re.DOTALL)
_TAGS = re.compile(r"(?:\s*(?:<[^<>\s]*>|\[[^\[\]\s]*\]))*")
# Characters by which the end of a reply is known.
_ENDING = 16


class _Surroundings(NamedTuple):
    # Roles, or None at an end of the chat. Leading system messages are no part of it.
    before: Any = "user"
    after: Any = None
    # Templates treat the last turn apart, so these are counted up to two.
    later_users: int = 0
    has_text: bool = True
    has_calls: bool = False
    # Stretches from marks have other edges than those from a loop.
    is_by_marks: bool = False


class _Margins(NamedTuple):
    # Of each, the first that is found counts.
    leads: list[_Margin]
    tails: list[_Margin]
    # The added token with which the reply ends, and whether that is its own and not the next turn's.
    stop: str = ""
    is_closed: bool = True


def find(renderer: Renderer, messages: Sequence[Message], rendered: Located) -> dict[int, list[Span]]:
    """By the index of each of the assistant's messages, its stretches of the text."""
    chat, replies, end = _Chat(renderer, messages, rendered), {}, 0
    own: dict[_Surroundings, _Margins] = {}
    for index, around, margins in _usual_margins(renderer, messages, chat.is_by_marks):
        spans = chat.spans(index, margins) or (around in own and chat.spans(index, own[around]))
        if not spans:
            own[around] = chat.margins(index)
            spans = chat.spans(index, own[around])
        if not spans or spans[0][0] < end:
            raise ValueError("the template does not write the assistant's messages one after the other")
        replies[index], end = spans, spans[-1][1]
    return replies


def layout_of(renderer: Renderer, messages: Sequence[Message], shape: bytes) -> Layout | None:
    """The margins for all chats of this shape, with which native code does what `find` does."""

    def make() -> list[Layout | None]:
        if any(form_of(renderer, Kind(message["role"])) is None for message in messages):
            return [None]
        return [
            Layout([(index, each.leads, each.tails) for index, _, each in _usual_margins(renderer, messages, False)])
        ]

    prompt = _prompt_after(renderer, messages[:1]) if shape[:1] == b"s" else None
    return renderer.kept((shape, prompt), make)[0]


def _usual_margins(
    renderer: Renderer, messages: Sequence[Message], is_by_marks: bool
) -> Iterator[tuple[int, _Surroundings, _Margins]]:
    roles = [*(message.get("role") for message in messages), None]
    leading = messages[: next(index for index, role in enumerate(roles) if role not in LEADING)]
    # A system message may switch to another generation prompt, and with it to other margins.
    prompt, later_users = _prompt_after(renderer, leading) if leading else None, roles.count("user")
    for index, role in enumerate(roles):
        later_users -= role == "user"
        if role == "assistant":
            before = roles[index - 1] if index > len(leading) else None
            has_text, has_calls = (bool(messages[index].get(key)) for key in ("content", "tool_calls"))
            around = _Surroundings(before, roles[index + 1], min(later_users, 2), has_text, has_calls, is_by_marks)
            yield (
                index,
                around,
                renderer.kept((around, prompt), functools.partial(_probe, renderer.for_probes, leading, around)),
            )


def plain_reply(renderer: Renderer, after: Any = None, is_by_marks: bool = False) -> _Margins:
    """Of one with text alone, before a message of that role."""
    around = _Surroundings(after=after, later_users=int(after == "user"), is_by_marks=is_by_marks)
    return renderer.kept(around, lambda: _probe(renderer.for_probes, [], around, is_plain=True))


def _prompt_after(renderer: Renderer, leading: Sequence[Message]) -> str:
    """Of a user's message that follows these."""

    def probe() -> str:
        user = sample(renderer.for_probes, Kind("user"))
        found = renderer.for_probes.attempt([*leading, user], add_generation_prompt=True)
        return found.text.rpartition(texts_of(user)[0])[2] if found else ""

    return renderer.kept(("prompt", *(hash(text) for message in leading for text in texts_of(message))), probe)


def _probe(
    renderer: Renderer, leading: Sequence[Message], around: _Surroundings, *, is_plain: bool = False
) -> _Margins:
    def message(role: Any) -> Message:
        return sample(renderer, Kind(role))

    before = [*leading_up_to(renderer, around.before), message(around.before)] if around.before else []
    reply = sample(renderer, Kind("assistant", "text" if around.has_text else "empty", CALL.calls * around.has_calls))
    after = [message(around.after)] if around.after else []
    for _ in range(around.later_users - (around.after == "user")):
        after += [message("assistant")] * (after[-1]["role"] != "assistant") + [message("user")]
    messages = [*leading, *before, reply, *after]
    try:
        rendered = renderer.attempt(messages, add_generation_prompt=False) or Located("", {})
        chat = _Chat(renderer, messages, rendered, around.is_by_marks, add_generation_prompt=False)
        if not is_plain and chat.is_by_marks != around.is_by_marks:
            return _Margins([], [])
        return chat.margins(len(leading) + len(before), is_plain=is_plain)
    except ValueError:
        return _Margins([], [])


class _Chat:
    def __init__(
        self,
        renderer: Renderer,
        messages: Sequence[Message],
        rendered: Located,
        needs_marks: bool = False,
        **changes: Any,
    ) -> None:
        self._renderer, self._messages, self._text, self._places = renderer, messages, rendered.text, rendered.stretches
        self.is_by_marks = False
        if not needs_marks and len(self._places) == len(messages):
            return
        roles = [message.get("role") for message in messages]
        replies = [index for index, role in enumerate(roles) if role == "assistant"]
        edges = [*replies, *(index - 1 for index in replies if index and roles[index - 1] not in LEADING)]
        if needs_marks or not all(index in self._places for index in edges):
            by_marks = renderer.by_marks(messages, self._text, **changes)
            if all(index in by_marks for index in replies):
                self.is_by_marks, self._places = True, by_marks
        if missing := [index for index in replies if index not in self._places]:
            raise ValueError(f"tokpool cannot see where the template writes message {missing[0]}")

    def spans(self, index: int, margins: _Margins) -> list[Span]:
        """Empty if the chat does not have these margins."""
        text, (edge, far_edge, own_edge) = self._text, self._places[index]
        start, end = _past_margin(text, edge, margins.leads), _past_margin(text, own_edge, margins.tails)
        if start is None or end is None:
            return []
        spans = [(start, _trimmed(text, start, end))]
        if own_edge < far_edge:
            # The rest of it comes after its tools' results.
            inner = itertools.takewhile(
                lambda place: place and place[1] <= far_edge, map(self._places.get, itertools.count(index + 1))
            )
            again = max((place[1] for place in inner if place), default=far_edge)
            if (end := _trimmed(text, again, far_edge)) > again:
                spans.append((again, end))
        return spans

    def margins(self, index: int, *, is_plain: bool = False) -> _Margins:
        text, (edge, far_edge, own_edge) = self._text, self._places[index]
        roles = [None, *(message.get("role") for message in self._messages), None]
        before, after, leads = roles[index], roles[index + 2], self._probe_start(index)
        if before == "assistant":
            # Some templates give no generation prompt here, and still write a header.
            usual = plain_reply(self._renderer, None, self.is_by_marks).leads[:2]
            leads = [(lead, is_after) for lead, is_after in usual if is_after and lead.strip()] + leads
        tokens = self._added_tokens()
        plain = _Margins([], []) if is_plain else plain_reply(self._renderer, after and "user", self.is_by_marks)
        end = _trimmed(text, edge, self._probe_end(index, plain.stop))
        stop = max((token for token in tokens if text.endswith(token, edge, end)), key=len, default="")
        # That token may be the last of its text or of a call, so a plain reply has a say.
        is_cut_off = end <= own_edge < far_edge
        is_closed = bool(stop) and not is_cut_off and (plain.is_closed or stop == plain.stop)
        if not is_closed and after is not None:
            stop, past_stop = self._token_after(end)
            # Before another reply, any other token is that one's header.
            end = past_stop if after != "assistant" or stop == plain.stop else end
        return _Margins(leads, [_margin(text, own_edge, end)], stop, is_closed)

    def _added_tokens(self) -> tuple[str, ...]:
        tokens: tuple[str, ...] = self._renderer.kept("added tokens", self._renderer.tokenizer._tokpool_added_tokens)
        return tokens

    def _token_after(self, place: int) -> tuple[str, int]:
        """The added token that comes next, white space aside, and its end. Without one, the same place."""
        start = len(self._text) - len(self._text[place:].lstrip())
        token = max(
            (token for token in self._added_tokens() if self._text.startswith(token, start)), key=len, default=""
        )
        return token, start + len(token) if token else place

    def _render(self, messages: Sequence[Message], prompt: bool) -> Located:
        found = self._renderer.attempt(messages, add_generation_prompt=prompt) or Located("", {})
        if self.is_by_marks and found.text:
            return Located(found.text, self._renderer.by_marks(messages, found.text, add_generation_prompt=prompt))
        return found

    def _probe_start(self, index: int) -> list[_Margin]:
        text, edge, before = self._text, self._places[index][0], list(self._messages[:index])
        asking, places = self._render(before, True)
        if is_first := not places:
            # No message has been written yet, so the prompt is taken from after one.
            before.append(sample(self._renderer, Kind("user")))
            asking, places = self._render(before, True)
        if not places:
            raise ValueError(f"the template gives no generation prompt before message {index}")
        last = max(places)
        if last < index and last in self._places and text.startswith(asking[places[last][0] :], self._places[last][0]):
            return [_margin(text, edge, self._places[last][0] + len(asking) - places[last][0])]
        after_all = asking[max(end for _, end, _ in places.values()) :]
        asked_for = asking[_common(asking, self._render(before, False).text) :]
        prompt = (asked_for or after_all) if is_first and self.is_by_marks else (after_all or asked_for)
        header = self._header(index, prompt)
        written = text[edge : self._places[index][1]]
        leads = [header, written[: _along(header, written)[1]]]
        return [(lead, True) for lead in ([prompt, *leads] if prompt.startswith(header) else leads)]

    def _header(self, index: int, prompt: str) -> str:
        """What stands for the prompt in the history, as a plain reply shows, whatever this one holds.

        It may lack a part of the prompt, have other white space, or follow a preamble in the loop's first turn.
        """
        exchange = [sample(self._renderer, Kind(role)) for role in ("assistant", "user")]
        plain, places = self._render([*self._messages[:index], *exchange], False)
        if index not in places:
            raise ValueError(f"the template does not write a plain reply in the place of message {index}")
        lead = plain[places[index][0] : places[index][1]].rsplit(texts_of(exchange[0])[0], 1)[0]
        first = next((unit for unit in _UNIT.findall(prompt) if not unit.isspace()), "")
        starts = {0, *(unit.start() for unit in _UNIT.finditer(lead) if unit[0] == first)}
        matches = ((*_along(prompt, lead[start:]), start) for start in starts)
        units, length = max((units, start + length) for units, length, start in matches)
        # By marks, the first message's stretch starts with whatever opens the chat.
        is_first = all(message.get("role") in LEADING for message in self._messages[:index])
        return lead if self.is_by_marks and is_first and not units else lead[:length]

    def _probe_end(self, index: int, usual_stop: str) -> int:
        text, (start, edge, own_end) = self._text, self._places[index]
        closed, places = self._render(self._messages[: index + 1], False)
        if index not in places:
            return self._end_in_gap(index, "", usual_stop) if self.is_by_marks else own_end
        unasked = self._renderer.kept("unasked prompt", lambda: _unasked_prompt(self._renderer.for_probes))
        closed = closed.rstrip().removesuffix(unasked)
        # Some templates close a turn when they open the next, and the last one after their loop.
        closing = _TAGS.match(closed, places[index][1])[0]  # type: ignore[index]
        if text.startswith(reply := closed[places[index][0] :].rstrip(), start):
            is_last = index + 1 == len(self._messages)
            return min(start + len(reply), edge + len(closing)) if is_last else start + len(reply)
        if self.is_by_marks:
            return self._end_in_gap(index, reply, usual_stop)
        return edge + len(closing) if own_end == edge and text.startswith(closing, edge) else own_end

    def _end_in_gap(self, index: int, as_last: str, usual_stop: str) -> int:
        """By marks, a stretch ends with the next turn's header. `as_last` is how the reply reads with none after it."""
        text, (start, edge, _) = self._text, self._places[index]
        last_token = max((token for token in self._added_tokens() if as_last.endswith(token)), key=len, default="")
        for ending in (last_token, usual_stop, as_last[-_ENDING:]):
            if ending and (place := text.rfind(ending, start, edge)) >= 0:
                return place + len(ending)
        # Its text is followed by another token than at the end of a chat.
        own_text = "".join(texts_of(self._messages[index])).rstrip()[-_ENDING:]
        if not own_text or self._messages[index].get("tool_calls") or (place := text.rfind(own_text, start, edge)) < 0:
            raise ValueError(f"tokpool cannot see where message {index} ends")
        return self._token_after(place + len(own_text))[1]


def _unasked_prompt(renderer: Renderer) -> str:
    """The generation prompt, if the template writes it whether or not it is asked for."""
    user = sample(renderer, Kind("user"))
    asked, unasked = (renderer.attempt([user], add_generation_prompt=prompt) for prompt in (True, False))
    if not asked or not unasked or asked.text != unasked.text:
        return ""
    if asked.stretches and (after_the_loop := asked.text[asked.stretches[0][1] :].strip()):
        return after_the_loop
    # What comes first closes the user's turn.
    return _UNIT.sub("", asked.text.rpartition(texts_of(user)[0])[2].strip(), 1).strip()


def _trimmed(text: str, start: int, end: int) -> int:
    while end > start and text[end - 1].isspace():
        end -= 1
    return max(start, end)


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
