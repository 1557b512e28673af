"""The text to check with: built-in awkward text, and the user's own file."""

import codecs
import io
import json
import random
from pathlib import Path
from typing import Any

# A text, or a chat's messages.
Prompt = str | list[dict[str, Any]]

_KEYS = ("text", "prompt", "messages")
# UTF-32's marks start with UTF-16's, so they come first.
_MARKS = [(codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF32_BE, "utf-32"), (codecs.BOM_UTF16_LE, "utf-16")]
_MARKS += [(codecs.BOM_UTF16_BE, "utf-16")]

_SENTENCES = [
    "The harbour master's log for 3 March lists 14 barges, two of which hadn't cleared customs by noon. ",
    "If you'd like a refund, reply to this message within 30 days and quote order no. 2041-77. ",
    "“We’ll see,” she said — and then, after a pause, “perhaps.”\n\n",
    "def total(rows):\n    return sum(row['price'] * row.get('count', 1) for row in rows)  # in cents\n\n",
    '{"user": {"id": 90210, "roles": ["admin", "ops"]}, "url": "https://example.com/a?b=c&d=%20"}\n',
    "A train covers 1,234.5 km in 7 hours, so its mean speed is 1234.5 / 7 = 176.36 km/h. ",
    "服务器收到请求以后，先把文本切成词元，再交给模型。",
    "港に着いた船は、翌朝まで荷を下ろさなかった。",
    "서버는 요청을 받으면 먼저 글을 토큰으로 나눈다. ",
    "Сервер получает запрос и делит текст на части. ",
    "يستقبل الخادم الطلب ثم يقسّم النص إلى أجزاء. ",
    "सर्वर अनुरोध मिलने पर पाठ को टुकड़ों में बाँटता है। ",
    "เซิร์ฟเวอร์รับคำขอแล้วแบ่งข้อความเป็นส่วน ๆ ",
    "Über Nacht fuhr die Fähre nach Århus; l'été suivant, elle coula près de Gdańsk. ",
]
_AWKWARD = [
    *(" ", "  ", "\n", "\r\n", "\t", " \n ", "\u00a0", "\u3000", "\u2028", "\x85", "\x00", "\x04", "\ufeff", "\ufffd"),
    *("'S", "'ll", "'ſ", "İ", "ǅ", "ß", "ΟΔΟΣ", "ﬁ", "\u212b", "e\u0301", "\u0301", "\u1100\u1161", "ｶﾞ", "▁", "Ġ"),
    *("1234567", "٣٤٥", "½", "👩\u200d👩\u200d👧", "🇫🇷", "\ua7ce", "\U0010ffff", "=" * 70, "ggggg", "camelCaseHTTP"),
]


class FileError(ValueError):
    """The user's file cannot be read. The message has the line and the cause."""


def awkward(special_tokens: list[str], count: int = 300) -> list[str]:
    pieces, rng = [*_AWKWARD, *special_tokens], random.Random(0)
    mixed = (
        "".join(rng.choice(rng.choice([pieces, _SENTENCES])) for _ in range(rng.randint(2, 8))) for _ in range(count)
    )
    return ["", *pieces, *_SENTENCES, *mixed]


def ordinary(count: int, seed: int = 0) -> list[str]:
    """Different prompts of about 2,000 characters: mostly English, with words and numbers that are new."""
    rng, words = random.Random(seed), "".join(_SENTENCES[:6]).split()

    def word() -> str:
        kind = rng.random()
        if kind < 0.03:
            return rng.choice(words)[:4] + rng.choice(words)[-4:] + rng.choice("aeinrst")
        return str(rng.randrange(10**5)) if kind < 0.05 else rng.choice(words)

    return [" ".join(word() for _ in range(330)) for _ in range(count)]


def read(path: Path) -> list[Prompt]:
    """One prompt for each line that is not blank: as it stands, or in JSON Lines, from its object."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
    lines = [(number, line) for number, line in enumerate(_lines(data, path), 1) if line.strip()]
    if not lines:
        raise FileError(f"{path}: the file has no prompts")
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or (
        path.suffix.lower() != ".txt" and _is_record(lines[0][1])
    ):
        return [_record(line, f"{path}, line {number}") for number, line in lines]
    return [line for _, line in lines]


def _lines(data: bytes, path: Path) -> list[str]:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None) or _unmarked_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        number = len(_split(error.object[: error.start].decode(error.encoding, "replace") + "."))
        name = encoding.upper().removesuffix("-SIG")
        cause = f"byte 0x{error.object[error.start]:02X} is not valid {name}; save the file as UTF-8"
        raise FileError(f"{path}, line {number}: {cause}") from None
    # Joining files leaves their byte order marks at the starts of lines.
    lines = [line.lstrip("\ufeff") for line in _split(text.removesuffix("\x1a"))]
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise FileError(f"{path}, line {number}: it has a NUL byte, so this is not text; save the file as UTF-8")
    return lines


def _split(text: str) -> list[str]:
    """At line ends only: `str.splitlines` would also split at U+2028 inside a JSON string."""
    return [line.removesuffix("\n") for line in io.StringIO(text, newline=None)]


def _unmarked_encoding(data: bytes) -> str:
    """UTF-16 without a mark shows by its NUL bytes, which lie mostly on one side."""
    even, odd = data[::2].count(0), data[1::2].count(0)
    if len(data) % 2 or max(even, odd) <= 2 * min(even, odd) or max(even, odd) < len(data) / 100:
        return "utf-8-sig"
    return "utf-16-le" if odd > even else "utf-16-be"


def _is_record(line: str) -> bool:
    return line.lstrip().startswith("{") and any(f'"{key}"' in line for key in _KEYS)


def _record(line: str, place: str) -> Prompt:
    try:
        record = json.loads(line.strip())
    except json.JSONDecodeError as error:
        raise FileError(
            f"{place}: not JSON ({error.msg} at column {error.colno}); each line must be one object"
        ) from None
    except (ValueError, RecursionError):
        raise FileError(f"{place}: a number is too long, or the nesting too deep") from None
    key = next((key for key in _KEYS if record.get(key) is not None), None) if isinstance(record, dict) else None
    if key is None:
        raise FileError(f'{place}: expected an object with "text", "prompt" or "messages"')
    value = record[key]
    if key != "messages" and not isinstance(value, str):
        raise FileError(f'{place}: "{key}" must be a string, not {type(value).__name__}')
    if key == "messages" and not (
        isinstance(value, list) and value and all(isinstance(m, dict) and "role" in m for m in value)
    ):
        raise FileError(f'{place}: "messages" must be a list of objects, each with a "role"')
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise FileError(f'{place}: "{key}" has half of a surrogate pair, which is not valid text') from None
    return value  # type: ignore[no-any-return]
