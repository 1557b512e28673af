"""What the benchmarks share."""

import ctypes
import gc
import importlib
import os
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests/integrations"))
servers = importlib.import_module("servers")

MODEL = "HuggingFaceTB/SmolLM3-3B"
# About 520 tokens of English.
PROMPT_CHARS = 2236


def text(path: str | None = None) -> str:
    """A file's text, or by default Python's language reference and the source of its library."""
    if path:
        return Path(path).read_text(encoding="utf-8-sig")
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join([*topics.values(), *(file.read_text("utf-8", "replace") for file in files)])[:3_000_000]


def chunks(body: str, size: int = PROMPT_CHARS) -> list[str]:
    return [body[start : start + size] for start in range(0, len(body) - size + 1, size)]


def load_plain(model: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(model)


def seconds(call: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    start = time.perf_counter()
    call(*args, **kwargs)
    return time.perf_counter() - start


def memory_mb() -> float:
    import psutil  # not at the top, since a peer's own interpreter may lack it

    gc.collect()
    # Otherwise, heap that an earlier step freed would hide the next one's cost.
    getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)
    return float(psutil.Process().memory_info().rss / 2**20)


def percentile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[min(len(ordered) - 1, int(share * len(ordered)))]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, which reads well in a terminal too."""
    cells = [list(header), *([f"{c:,.1f}" if isinstance(c, float) else str(c) for c in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
