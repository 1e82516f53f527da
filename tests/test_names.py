import ast
from collections import defaultdict

from tests.kernels import ROOT


def source_files():
    """Tasks and known-good kernels are left out, since each of them defines `Model` or `ModelNew`."""
    for folder in ("agent_env", "sandbox", "tools"):
        for path in (ROOT / folder).rglob("*.py"):
            if "known_good" not in path.parts:
                yield path
    yield from (ROOT / "tasks").glob("*.py")


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for path in source_files():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(str(path.relative_to(ROOT)))
    assert "KernelEnv" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
