"""The package's layers."""

import ast
import graphlib
import re
from pathlib import Path

import tokpool
from manual import ROOT


def modules():
    root = Path(tokpool.__file__).parent
    for file in root.rglob("*.py"):
        tree = ast.parse(file.read_text("utf-8"))
        yield ".".join(file.relative_to(root.parent).with_suffix("").parts), tree


def test_one_module_imports_the_tokenizers_package():
    importing = re.compile(r"^\s*(from|import) tokenizers\b", re.MULTILINE)
    assert [name for name, tree in modules() if importing.search(ast.unparse(tree))] == ["tokpool._state.package"]


def imports():
    """Those inside functions and for type checkers too."""
    for name, tree in modules():
        found = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        names = {f"{node.module}.{alias.name}" for node in found for alias in node.names}
        yield name, names | {node.module for node in found} - {"tokpool"}


def test_no_two_modules_import_each_other():
    graph = dict(imports())
    assert "tokpool._state.shared" in graph["tokpool._shim.copying"]
    graphlib.TopologicalSorter(graph).prepare()


def test_each_layer_uses_only_those_below_it():
    table = re.findall(
        r"^\| (`[_a-z].*?) \|", (ROOT / "docs/architecture.md").read_text("utf-8").split("\n## ")[1], re.M
    )
    depth = {name: row for row, names in enumerate(table) for name in re.findall(r"`(\w+)", names)}
    for name, used in imports():
        layers = [each.split(".")[1] for each in (name, *used) if each.startswith("tokpool.")]
        if not layers[0].startswith("__"):
            assert all(depth[layers[0]] <= depth[each] for each in layers if not each.startswith("__")), name
