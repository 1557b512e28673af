"""Process-wide limits and budgets, from `configure` or the environment."""

import os
import sys
from typing import Any, Literal

from tokpool import _native

# These settings' values, by the number that native code has for each.
_CHOICES: dict[str, tuple[Any, ...]] = {"chat_cache": (False, True, "scoped"), "native_templates": (False, True)}
_SWITCH = {"true": 1, "on": 1, "yes": 1, "false": 0, "off": 0, "no": 0}


def configure(
    *,
    max_text_chars: int | None = None,
    max_padded_tokens: int | None = None,
    max_overflow_tokens: int | None = None,
    cache_bytes: int | None = None,
    corpus_cache_bytes: int | None = None,
    chat_cache: bool | Literal["scoped"] | None = None,
    chat_cache_bytes: int | None = None,
    threads: int | None = None,
    native_templates: bool | None = None,
) -> dict[str, Any]:
    """Change the given settings for this process, and return all of them.

    Each also has an environment variable, such as `TOKPOOL_THREADS=1`, which is read on import.
    `cache_bytes` applies to tokenizers loaded afterwards, and the others at once.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    for name, number in {name: _number(name, value) for name, value in given.items()}.items():
        _native.set_setting(name, number)
    settings = _native.settings()
    return settings | {name: choices[settings[name]] for name, choices in _CHOICES.items()}


def _number(name: str, value: Any) -> int:
    choices = _CHOICES.get(name, ())
    if isinstance(value, str) and value in choices:
        return choices.index(value)
    if not isinstance(value, int):
        wanted = " or ".join(map(repr, choices)) or "an int"
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")
    if not 0 <= value <= sys.maxsize:
        raise ValueError(f"{name} must be between 0 and {sys.maxsize}, not {value}")
    return bool(value) if choices else value


def _read_environment() -> None:
    for name in _native.settings():
        variable = f"TOKPOOL_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            value: Any = _SWITCH.get(text.lower(), text.lower()) if name in _CHOICES else text
            try:
                value = value if value in _CHOICES.get(name, ()) else int(value)
                configure(**{name: value})
            except ValueError:
                wanted = " or ".join(map(str, _CHOICES.get(name, ()))) or "a whole number from 0 up"
                raise ValueError(f"{variable} must be {wanted}, not {text!r}") from None


_read_environment()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_native.before_fork, after_in_child=_native.after_fork)
