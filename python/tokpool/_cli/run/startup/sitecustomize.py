"""`tokpool run` puts this folder on PYTHONPATH, so that each Python which the program starts imports this first.

That may be a Python without tokpool, so this file needs only the standard library.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


class PatchOnImport:
    """An import finder that patches transformers once the module of its tokenizers' base class has run."""

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> Any:
        if name != "transformers.tokenization_utils_base":
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_patch(module: ModuleType) -> None:
                run(module)
                patch()

            spec.loader.exec_module = run_and_patch
        return spec


def patch() -> None:
    try:
        from tokpool._patch import Patch
    except ImportError as error:
        print(f"tokpool: {sys.executable} runs without tokpool: {error}", file=sys.stderr)
    else:
        Patch(announce=True).__enter__()


def run_the_hidden_one() -> None:
    """Python imports only the first `sitecustomize` on its path."""
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, PatchOnImport())
run_the_hidden_one()
