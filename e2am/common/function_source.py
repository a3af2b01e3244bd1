"""What a function's source says: its text without comments, and the names that it reads."""

import ast
import linecache
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple


class FunctionSource(NamedTuple):
    content: Any
    # Variables that it reads, and those that it only appends to.
    reads: set[str]
    appends_to: set[str]
    # With the names of attributes, which may be those of a module.
    all_names: set[str]
    imports: list[ast.Import | ast.ImportFrom]


def read(code: CodeType) -> FunctionSource:
    return _read(code, id(code))


@cache  # Once for each import: a later edit of the file is not what this process runs.
def _read(code: CodeType, _identity: int) -> FunctionSource:
    names = {name for inner in _with_inner(code) for name in inner.co_names}
    definitions = _definitions(code)
    if not definitions:
        return FunctionSource(_compiled_form(code), names, set(), names, [])
    nodes = [node for definition in definitions for node in ast.walk(definition)]
    appended = [n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr == "append"]
    variables = [node for node in nodes if isinstance(node, ast.Name) and node.id in names]
    reads = {variable.id for variable in variables if variable not in appended}
    return FunctionSource(
        # The source does not tell which of a line's lambdas it is.
        content=_compiled_form(code) if definitions[1:] else ast.unparse(definitions[0]),
        reads=reads,
        appends_to={variable.id for variable in variables} - reads,
        all_names=names,
        imports=[node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)],
    )


def _definitions(code: CodeType) -> list[ast.AST]:
    """Those that begin on its line. None if Python kept no source, or it was edited since."""
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename))  # It holds a notebook's cells too.
    try:
        line = code.co_firstlineno
        if Path(code.co_filename).is_file() and code not in _compiled(text):
            # An edit above it may only have moved it.
            same = (c for c in _compiled(text) if _compiled_form(c) == _compiled_form(code))
            line = next((c.co_firstlineno for c in same if c.co_name == code.co_name), 0)
        return _functions_by_line(text).get(line, [])
    except SyntaxError:
        return []


@cache
def _compiled(text: str) -> list[CodeType]:
    return list(_with_inner(compile(text, "", "exec", dont_inherit=True)))


@cache
def _functions_by_line(text: str) -> dict[int, list[ast.AST]]:
    functions: dict[int, list[ast.AST]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            del node.body[0]
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = [*getattr(node, "decorator_list", []), node][0]
            functions.setdefault(first.lineno, []).append(node)
    return functions


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _compiled_form(code: CodeType) -> list[tuple]:
    """Without its place in the file."""
    return [
        (inner.co_code, inner.co_names, [c for c in inner.co_consts if not isinstance(c, CodeType)])
        for inner in _with_inner(code)
    ]
