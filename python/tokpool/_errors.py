"""Ordinary exceptions, with their cause named, from what the tokenizers package raises."""

from typing import NoReturn


def reraise(error: BaseException) -> NoReturn:
    """Raise `error` again, or a ValueError if it is a Rust panic, which `except Exception` misses."""
    if type(error).__name__ == "PanicException":
        raise ValueError(f"the tokenizer's pipeline cannot process this: {error}") from None
    raise error


def prefix(error: BaseException, place: str) -> None:
    """Put `place` before the message, keeping the exception's type."""
    if isinstance(error, UnicodeDecodeError):
        error.reason = f"{error.reason} ({place})"
    else:
        error.args = (f"{place}: {error}",)
