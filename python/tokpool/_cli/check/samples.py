"""The built-in text to check with."""

import random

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
