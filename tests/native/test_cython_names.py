"""The dialect names Cython's private classes in strings, where a rename would go unnoticed."""

import ast
import inspect
import re
from pathlib import Path

from Cython.Compiler import ExprNodes, Main, Nodes, Options, Pipeline, UtilNodes

from tfkit._native import dialect
from tfkit._native.dialect import syntax

STRINGS = {
    node.value
    for path in Path(dialect.__file__).parent.glob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
    if isinstance(node, ast.Constant) and isinstance(node.value, str)
}


def test_cython_has_every_node_class_that_the_dialect_names():
    handlers = {name.removeprefix("_") for name in vars(syntax._Rewriter)}
    named = {name for name in STRINGS | handlers if re.fullmatch(r"[A-Z]\w*Node", name)}
    known = {
        value.__name__
        for module in (Nodes, ExprNodes, UtilNodes)
        for _, value in inspect.getmembers(module, inspect.isclass)
    }
    assert {"IndexNode", "AssertStatNode"} <= named
    assert named - known == set()


def test_cython_runs_every_stage_that_the_dialect_follows():
    context = Main.Context.from_options(Options.CompilationOptions(Options.default_options))
    stages = [type(stage).__name__ for stage in Pipeline.create_pipeline(context, "pyx")]
    source = (Path(dialect.__file__).parent / "translator.py").read_text()
    named = re.findall(r'kind\(stage\) == "(\w+)"', source)
    assert len(named) == source.count("kind(stage)") > 0
    assert {name: stages.count(name) for name in named} == dict.fromkeys(named, 1)
