"""tiktoken's regular expressions in Oniguruma's words, which the engine reads. The two share most of their syntax."""

import re

_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}"
_DIFFERENT = {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}
_ANCHORS = {"^": r"\A", "$": r"\z"}
# General categories and some scripts, control characters and classes, and punctuation as itself.
_ESCAPE = r"""\\[pP]\{(?:[LMNPSZ][a-z]?|Han|Hiragana|Katakana|Hangul)\}|\\[rntfsSdDwW]|\\[^\w<>`']"""
_IN_CLASS = re.compile(rf"{_ESCAPE}|\[(?!:)\^?(?!\])|\]|(?!--|~~)[^\\\[]", re.ASCII)
_ATOM = re.compile(rf"{_ESCAPE}|[^\\\[\](){{}}|?*+]", re.ASCII)
_GROUP = re.compile(r"\((?:\?[:=!>]|(?!\?))")
_REPEAT = re.compile(r"[?*+][?+]?|\{\d+,\d*\}[?+]?|\{\d+\}(?!\?)\+?|")
# Oniguruma alone lets one character, such as a ligature, match these pairs when case is ignored.
_CASELESS = re.compile(r"\(\?i:(?:(?!ss|st|f[fil])[a-z'|]|\[[a-z]+\])*\)")


def translated(pattern: str) -> str:
    """It raises ValueError for whatever is not certain to mean the same."""
    text, end = _alternatives(pattern, 0)
    if end < len(pattern):
        raise _uncertain(pattern, end)
    return text


def _alternatives(pattern: str, at: int) -> tuple[str, int]:
    text = ""
    while at < len(pattern) and pattern[at] != ")":
        if pattern[at] == "|":
            text, at = text + "|", at + 1
            continue
        atom, at = _atom(pattern, at)
        repeat = _REPEAT.match(pattern, at)[0]  # type: ignore[index]
        # After braces, Oniguruma takes a plus for one more repetition.
        text += f"(?>{atom}{repeat[:-1]})" if repeat.endswith("}+") else atom + repeat
        at += len(repeat)
    return text, at


def _atom(pattern: str, at: int) -> tuple[str, int]:
    if pattern[at] == "[":
        return _class(pattern, at)
    if found := _CASELESS.match(pattern, at):
        return found[0], found.end()
    if found := _GROUP.match(pattern, at):
        inner, end = _alternatives(pattern, found.end())
        return f"{found[0]}{inner})", end + 1
    if found := _ATOM.match(pattern, at):
        return (_DIFFERENT | _ANCHORS).get(found[0], found[0]), found.end()
    raise _uncertain(pattern, at)


def _class(pattern: str, at: int) -> tuple[str, int]:
    text, depth = "", 0
    while not text or depth:
        if not (found := _IN_CLASS.match(pattern, at)):
            raise _uncertain(pattern, at)
        text, at = text + _DIFFERENT.get(found[0], found[0]), found.end()
        depth += found[0].startswith("[") - (found[0] == "]")
    return text, at


def _uncertain(pattern: str, at: int) -> ValueError:
    return ValueError(f"tokpool cannot be sure how tiktoken reads {pattern[at : at + 12]!r} in its pattern")
