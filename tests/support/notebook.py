"""Code that is run as a notebook runs it."""

import linecache
import uuid


def run_cell(source, namespace):
    """IPython keeps a cell's text in linecache, under a name that is no file."""
    name = f"<cell-{uuid.uuid4().hex}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), namespace)
