"""The benchmarks and examples take too long to run here, but what they import must still exist."""

import ast
import os
from pathlib import Path
from types import ModuleType

import gymnasium
import pytest

import pgengine  # noqa: F401 (registers its own environments, before that is turned off below)

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted([*ROOT.glob("benchmarks/*.py"), *ROOT.glob("examples/*.py")])


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_script_finds_what_it_imports(script, monkeypatch):
    # Importing the benchmarks' shared modules would pin this process to a core, and add to its environments.
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None)
    monkeypatch.setattr(gymnasium, "register", lambda *_, **__: None)
    monkeypatch.syspath_prepend(script.parent)
    tree, names = ast.parse(script.read_text()), {}
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, []), script, "exec"), names)

    nodes = list(ast.walk(tree))
    rebound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    rebound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    modules = {name for name, value in names.items() if isinstance(value, ModuleType)} - rebound
    used = {(ast.unparse(node.value), node.attr) for node in nodes if isinstance(node, ast.Attribute)}
    assert [(name, part) for name, part in used if name in modules and not hasattr(names[name], part)] == []
