"""What changes the hash of a user's code, and what does not."""

import importlib
import runpy
import sys
from pathlib import Path

import pytest

from e2am.common import code_hash
from tests.support.notebook import run_cell

IMPORTS = """
import argparse, dataclasses, types
import numpy as np, pandas as pd, torch
from torch import nn
torch.manual_seed(0)
class Scale(nn.Module):
    def __init__(self, by):
        super().__init__()
        self._by = by
@dataclasses.dataclass(slots=True)
class Options:
    act: object
"""


def hashed(source):
    namespace = {"__name__": "__main__"}
    run_cell(IMPORTS + source, namespace)
    return code_hash.digest([namespace["f"]])


@pytest.mark.parametrize(
    "value",
    [
        "torch.ones(5000, dtype=torch.bfloat16); G[2500] = {}",
        "torch.tensor([0, {}]).to_sparse()",
        "torch.tensor({})",
        "torch.full((4,), {})[::2], torch.empty(0), nn.LazyLinear(2)",
        "np.ones(5000); G[2500] = {}",
        "pd.DataFrame(dict(a=['x'] * 500)); G.loc[250, 'a'] = '{}'",
        "nn.Conv2d(3, 3, 1); G.bias.data[0] = {}",
        "nn.Sequential(nn.LSTM(2, 2), Scale({}))",
        "nn.ReLU(); G.register_forward_hook(lambda *_: {})",
        "types.SimpleNamespace(act=lambda x: x * {})",
        "argparse.Namespace(act=lambda x: x * {})",
        "Options(lambda x: x * {})",
        "[{}]",
    ],
)
def test_the_contents_of_a_global_count(value):
    source = f"G = {value}\ndef f(): return G"
    assert hashed(source.format(2)) == hashed(source.format(2)) != hashed(source.format(3))


@pytest.mark.parametrize(
    "body",
    [
        "from parts.acts import act; return act()",
        "from parts import acts; return acts.act()",
        "import parts.acts; return parts.acts.act()",
        "import parts.acts as acts; return acts.act()",
        "from parts.outer import relative; return relative()",
    ],
)
def test_what_a_function_imports_counts(body, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("parts").mkdir()
    Path("parts/outer.py").write_text("def relative():\n from .acts import act\n return act()")
    hashes = []
    for value in (1, 2):
        Path("parts/acts.py").write_text(f"def act(): return {value}")
        importlib.invalidate_caches()
        hashes += [hashed(f"def f(): {body}") for _ in range(2)]
        for name in ("parts", "parts.acts", "parts.outer"):
            sys.modules.pop(name, None)
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_docstring_a_log_and_a_missing_import_change_nothing():
    source = "log = []\ndef f(x):\n{}  if x: import absent\n  log.append(x)\n  return 2\n"
    plain = hashed(source.format(""))
    assert hashed(source.format('  "Doubles."\n')) == plain
    assert hashed(source.format("") + "f(0)") == plain
    reads = source.format("").replace("return 2", "return log")
    assert hashed(reads) != hashed(reads + "f(0)")


@pytest.mark.parametrize(
    "source",
    [
        "@dataclasses.dataclass\nclass f:\n  rate: int = {}",
        "@dataclasses.dataclass\nclass f:\n  rates: list = dataclasses.field(default_factory=g)",
        "@dataclasses.dataclass\nclass f:\n  def __init__(self): self.rate = {}",
        "@torch.no_grad()\ndef f(): return g()",
        "f = dict(\n  act=lambda x: x * {},\n)",
        "def make(n):\n  return lambda: n\nf = make({})",
    ],
)
def test_each_way_to_write_a_definition_counts(source):
    first, second = (f"def g(): return {n}\n{source.format(n)}" for n in (2, 3))
    assert hashed(first) == hashed(f"rate = 7  # Unrelated.\n{first}") != hashed(second)


def test_code_without_a_source_counts_too():
    def typed_at_a_prompt(source):
        exec(source, namespace := {"__name__": "__main__"})
        return code_hash.digest([namespace["f"]])

    source = "G = 1\ndef f(x): return [y > 2 + G for y in x]"
    edits = [("", ""), ("", ""), ("1", "3"), ("2", "3"), (">", "<")]
    assert len({typed_at_a_prompt(source.replace(*edit)) for edit in edits}) == 4


def test_a_file_that_was_edited_after_its_import_does_not_pass_for_the_edit():
    def imported(source):
        Path("parts.py").write_text(source)
        return runpy.run_path("parts.py", run_name="__main__")["f"]

    stale, edited = imported("def f(x): return x > 0"), imported("def f(x): return x <= 0")
    assert code_hash.digest([stale]) != (today := code_hash.digest([edited]))
    assert code_hash.digest([imported('def f(x):\n  "Says."\n  return (x <= 0)')]) == today


def test_which_of_a_lines_lambdas_is_used_counts():
    source = "ACTS = [lambda x: x.relu(), lambda x: x * 0]\ng = ACTS[{}]\ndef f(x): return g(x)"
    assert hashed(source.format(0)) != hashed(source.format(1))


def test_a_comment_that_is_added_after_the_import_changes_nothing():
    Path("parts.py").write_text("def f(x): return x > 0")
    before, loaded = (runpy.run_path("parts.py", run_name="__main__")["f"] for _ in range(2))
    expected = code_hash.digest([before])
    Path("parts.py").write_text("# A comment.\ndef f(x): return x > 0")
    assert code_hash.digest([loaded]) == expected
