"""The package's layers."""

import ast
import graphlib
import re
from pathlib import Path

import tokpool


def modules():
    root = Path(tokpool.__file__).parent
    for file in root.rglob("*.py"):
        tree = ast.parse(file.read_text("utf-8"))
        tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
        yield ".".join(file.relative_to(root.parent).with_suffix("").parts), tree


def test_one_module_imports_the_tokenizers_package():
    importing = re.compile(r"^\s*(from|import) tokenizers\b", re.MULTILINE)
    assert [name for name, tree in modules() if importing.search(ast.unparse(tree))] == ["tokpool._state.package"]


def test_no_two_modules_import_each_other():
    graph = {}
    for name, tree in modules():
        imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        graph[name] = {f"{node.module}.{alias.name}" for node in imports for alias in node.names}
        graph[name] |= {node.module for node in imports} - {"tokpool"}
    assert "tokpool._state.shared" in graph["tokpool._shim.copying"]
    graphlib.TopologicalSorter(graph).prepare()
