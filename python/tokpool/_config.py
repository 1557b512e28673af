"""Process-wide limits and budgets, from `configure` or the environment."""

import os
import sys

from tokpool import _native

_FLAGS = ("chat_cache", "native_templates")
_SWITCH = {"true": 1, "on": 1, "yes": 1, "false": 0, "off": 0, "no": 0}


def configure(
    *,
    max_text_chars: int | None = None,
    max_padded_tokens: int | None = None,
    max_overflow_tokens: int | None = None,
    cache_bytes: int | None = None,
    corpus_cache_bytes: int | None = None,
    chat_cache: bool | None = None,
    threads: int | None = None,
    native_templates: bool | None = None,
) -> dict[str, int]:
    """Change the given settings for this process, and return all of them.

    Each also has an environment variable, such as `TOKPOOL_CHAT_CACHE=0`, which is read on import.
    `cache_bytes` applies to tokenizers loaded afterwards, and the others at once.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    for name, value in given.items():
        if not isinstance(value, int):
            raise TypeError(f"{name} must be an int, not {type(value).__name__}")
        if not 0 <= value <= sys.maxsize:
            raise ValueError(f"{name} must be between 0 and {sys.maxsize}, not {value}")
    for name, value in given.items():
        _native.set_setting(name, value)
    settings = _native.settings()
    return settings | {name: bool(settings[name]) for name in _FLAGS}


def _read_environment() -> None:
    for name in _native.settings():
        variable = f"TOKPOOL_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            value = _SWITCH.get(text.lower(), text) if name in _FLAGS else text
            try:
                configure(**{name: int(value)})  # type: ignore[arg-type]
            except ValueError:
                raise ValueError(f"{variable} must be a whole number from 0 up, not {text!r}") from None


_read_environment()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_native.before_fork, after_in_child=_native.after_fork)
