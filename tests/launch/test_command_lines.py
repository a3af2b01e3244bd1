import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from e2am.common.errors import UserError
from e2am.launch import command_lines, named_files
from e2am.runs.command_run import SHELL

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="is about a POSIX shell")

AWKWARD = st.text("ab '\"`$\\;&|<>(){}*?#~!\n\té")


@given(AWKWARD)
@example("$(touch ran); `touch ran`")
@example("{seed}")
@example("")
@settings(max_examples=60)
def test_a_value_reaches_the_program_as_it_is(value):
    template = """printf '%s\\0' {v} "a {v} b" 'c {v} d' --x={v} "it's" \\"{v}"""
    line = command_lines.fill(template, {"v": value, "seed": "0"})
    words = subprocess.run([SHELL, "-c", line], capture_output=True).stdout.decode().split("\0")
    assert words == [value, f"a {value} b", f"c {value} d", f"--x={value}", "it's", f'"{value}', ""]
    assert not Path("ran").exists()


def test_other_braces_are_left_alone():
    template = """awk '{print $1}' ${seed} {a,b} {other} '{"seed": {seed}}'"""
    filled = command_lines.fill(template, {"seed": "7"})
    assert filled == template.replace(": {seed}", ": 7")
    assert json.loads(filled.split("'")[3]) == {"seed": 7}


def test_each_command_gets_the_grid_of_its_own_parameters():
    found = command_lines.variants(["a", "b {x} {y}"], ["A", "B"], ["x=1,2", 'y=p,"q,r"'])
    assert [(variant.name, variant.line(0)) for variant in found] == [
        ("A", "a"),
        ("B x=1 y=p", "b 1 p"),
        ("B x=1 y=q,r", "b 1 q,r"),
        ("B x=2 y=p", "b 2 p"),
        ("B x=2 y=q,r", "b 2 q,r"),
    ]
    assert [v.name for v in command_lines.variants(["a", "a"], [], [])] == ["a", "a #2"]


@pytest.mark.parametrize(
    ("templates", "names", "params", "message"),
    [
        (["a"], [], ["x=1"], r"no command has \{x\}"),
        (["a {x}"], [], ["x"], "NAME=A,B"),
        (["a {x}"], [], ["x=1,1"], "twice"),
        (["a {seed}"], [], ["seed=1"], "--seeds"),
        (["a", "b"], ["A"], [], "2 commands and 1 --name"),
        (["a 'b"], [], [], "the shell cannot read"),
        ([" "], [], [], "empty"),
        (["a $(b {x})"], [], ["x=c d"], "cannot be kept from the shell"),
        (["a {x} {y}"], [], ["x=1,2,3,4,5,6,7,8,9", "y=1,2,3,4,5,6,7,8"], "72 variants"),
    ],
)
def test_mistakes_are_named(templates, names, params, message):
    with pytest.raises(UserError, match=message):
        command_lines.variants(templates, names, params)


def test_the_files_that_a_command_names():
    for name in ("a b.py", "c.yaml", "sub/d.sh", "pkg/e.py", "out.txt", "unnamed.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    line = (
        """python "a b.py" --config=c.yaml > out.txt; sh -c 'python -m pkg.e'; cd sub && ./d.sh"""
    )
    assert named_files.find(line) == ["a b.py", "c.yaml", "pkg/e.py", "sub/d.sh"]
