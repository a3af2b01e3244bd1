import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from e2am.common.errors import UserError
from e2am.compare import command_lines, named_files
from e2am.compare.command_run import SHELL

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
    alone = [value] if value else []
    assert words == [
        *alone,
        f"a {value} b",
        f"c {value} d",
        f"--x={value}",
        "it's",
        f'"{value}',
        "",
    ]
    assert not Path("ran").exists()


def test_other_braces_are_left_alone():
    template = """awk '{print $1}' ${seed} {a,b} {other} '{"seed": {seed}}'"""
    filled = command_lines.fill(template, {"seed": "7"})
    assert filled == template.replace(": {seed}", ": 7")
    assert json.loads(filled.split("'")[3]) == {"seed": 7}


def test_an_empty_value_gives_no_argument_unless_it_is_quoted():
    template = """set -- {flags} "{flags}" $(echo {flags}); echo $#"""
    found = command_lines.variants([template], [], ["flags=,--amp"])
    counts = [subprocess.check_output([SHELL, "-c", variant.line(0)]) for variant in found]
    assert counts == [b"1\n", b"3\n"]


@pytest.mark.parametrize(
    "command",
    [
        "awk '{print}' f",
        "echo ${HOME} {a,b} {1..3} x{3}",
        "find . -exec ls {} +",
        """python -c "speed = 1; print(f'{speed} {len([])}', {'a': 1}, {x for x in ''})" """,
        "ls | xargs -I {file} cat {file}",
        "git show @{u}; curl -w %{http_code}; { ls; }",
        "python train.py +model={depth:3} \\{seeds}",
        "python <<E\nprint(f'{x}', {y})\nE",
    ],
)
def test_braces_of_other_languages_are_no_mistakes(command):
    assert command_lines.variants([command], [], [])[0].line(0) == command


def test_a_name_is_filled_in_and_keeps_its_key():
    first, _ = command_lines.variants(["a {n} {m}"], ["accum-{n}"], ["n=1,2", "m=x"])
    assert (first.name, first.label) == ("accum-1 m=x", "accum-{n}")
    assert first.identity["name"] == "accum-{n} n=1 m=x"
    found = command_lines.variants(["a {flags}"], ["{flags}"], ["flags=,--amp"])
    assert [variant.name for variant in found] == ["flags=", "--amp"]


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
        (["a {seeds}"], [], [], r"'\{seeds\}'. Did you mean \{seed\}"),
        (["a {bacth}"], [], ["batch=1"], r"Did you mean \{batch\}"),
        (["a --lr {lr}"], [], [], r"unknown placeholder '\{lr\}'"),
        (["a 'run-{Seed}'"], [], [], r"Did you mean \{seed\}"),
        (["a {batch-size}"], [], ["batch_size=1"], r"Did you mean \{batch_size\}"),
        (["a {seed:03d}"], [], [], r"Did you mean \{seed\}"),
        (["a {steps}"], ["run-{step}"], ["steps=1"], r"Did you mean \{steps\}"),
        (["a {seed}"], ["run-{seed}"], [], "only the --param of its own command"),
        (["a {x} {y}"], ["{x}{y}"], ["x=1,11", "y=1,11"], "two variants would be named '111'"),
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
