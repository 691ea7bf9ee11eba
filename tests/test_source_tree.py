import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

SOURCE_ROOT = Path(__file__).parents[1] / "src"
MODULES = {
    ".".join(path.relative_to(SOURCE_ROOT).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in SOURCE_ROOT.rglob("*.py")
}


def iterate_runtime_imports(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom):
            yield child.module
            yield from (f"{child.module}.{alias.name}" for alias in child.names)
        elif not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield from iterate_runtime_imports(child)


def test_directories_have_at_most_14_modules():
    counts = Counter(name.rpartition(".")[0] for name in MODULES)
    assert {package: count for package, count in counts.items() if count > 14} == {}


def test_class_names_are_unique():
    counts = Counter(
        node.name.lstrip("_")
        for tree in MODULES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in counts.items() if count > 1] == []


def test_modules_have_no_import_cycle():
    graph = {name: MODULES.keys() & iterate_runtime_imports(tree) for name, tree in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)
