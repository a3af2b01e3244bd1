"""Imports follow docs/architecture.md, also those in functions and those for type hints."""

import ast
import copy
import re

import grimp
import pytest

from e2am.analysis.comparison import Verdict
from tests.support.runs import ROOT

# Each may import only from the lines below its own.
LAYERS = [
    "__main__",
    "cli train api",
    "commands",
    "launch",
    "compare",
    "diagnose",
    "integrations publish",
    "runs",
    "recording",
    "report",
    "audit edge",
    "techniques",
    "overrides",
    "analysis",
    "training",
    "processes",
    "results",
    "data models",
    "energy",
    "common",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
RECORDING, STORE = "e2am/recording/recording.py", "e2am/results/store.py"
SOURCES = {p.relative_to(ROOT).as_posix(): p.read_text("utf-8") for p in ROOT.glob("e2am/**/*.py")}


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("e2am", include_external_packages=True, cache_dir=None)


def packages_reached(graph, package):
    modules = graph.find_upstream_modules(f"e2am.{package}", as_package=True)
    return {module.split(".")[1] if module.startswith("e2am.") else module for module in modules}


def test_each_package_imports_only_those_below_it(graph):
    ours = graph.find_descendants("e2am")
    assert {module.split(".")[1] for module in ours} == set(DEPTH)
    assert graph.find_modules_that_directly_import("e2am") == set()
    imports = [(a, b) for a in ours for b in graph.find_modules_directly_imported_by(a) & ours]
    across = [(a, b) for a, b in imports if a.split(".")[1] != b.split(".")[1]]
    assert ("e2am.runs.job", "e2am.training.trainer") in across
    assert [(a, b) for a, b in across if DEPTH[a.split(".")[1]] >= DEPTH[b.split(".")[1]]] == []


@pytest.mark.parametrize("package", ["common", "energy", "results", "analysis", "audit", "publish"])
def test_meters_and_what_reads_records_need_no_torch(graph, package):
    """A report imports a technique, and so torch, only to describe a run that had it on."""
    assert "torch" in packages_reached(graph, "training")
    graph = copy.deepcopy(graph)
    for hinted in ("torch", "e2am.data", "e2am.training.state"):  # For type hints alone.
        graph.remove_import(importer="e2am.training.hooks", imported=hinted)
    assert "torch" not in packages_reached(graph, package)


@pytest.mark.parametrize("package", ["training", "techniques"])
def test_training_knows_no_record_signal_or_terminal(graph, package):
    reached = graph.find_upstream_modules(f"e2am.{package}", as_package=True)
    barred = ("e2am.results", "e2am.common.signals", "e2am.common.console")
    assert [module for module in reached if module.startswith((*barred, "rich"))] == []


@pytest.mark.parametrize("extra", ["transformers", "peft", "lightning", "mlflow", "wandb"])
def test_an_extra_is_imported_by_its_own_module_alone(graph, extra):
    users = graph.find_downstream_modules(extra) if extra in graph.modules else set()
    assert users <= {f"e2am.integrations.{extra}", f"e2am.runs.loggers.{extra}"}
    assert users or extra == "peft"


def test_analysis_makes_no_text(graph):
    def phrases(text):
        """Strings of three words or more, or that end a sentence."""
        nodes = list(ast.walk(ast.parse(text)))
        docstrings = [node.value for node in nodes if isinstance(node, ast.Expr)]
        strings = [n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
        return {s for s in strings if re.search(r"\w \w+,? \w| \w+[.:]$", str(s))}

    assert len(phrases(SOURCES["e2am/report/caveats.py"])) > 30
    found = {s for path in SOURCES if "/analysis/" in path for s in phrases(SOURCES[path])}
    assert found <= {verdict.value for verdict in Verdict}  # Programs know verdicts by these.
    for formatter in ("units", "text_table"):
        users = graph.find_modules_that_directly_import(f"e2am.common.{formatter}")
        assert "e2am.report.tables" in users
        assert [module for module in users if module.startswith("e2am.analysis")] == []


def test_only_the_builder_makes_records():
    makers = [path for path, text in SOURCES.items() if re.search(r"(?<!class)\WRecord\(", text)]
    assert makers == ["e2am/results/builder.py"]


def test_only_the_recording_writes_a_record():
    uses_store = {p: text for p, text in SOURCES.items() if "e2am.results.store" in text}
    saves = r"(?i)store(\(.*\))?\.save(_epochs)?\("
    assert [p for p, text in uses_store.items() if re.search(saves, text)] == [RECORDING]
    writes_file = r"write\w*\(.*(run\.json|epochs\.csv)"
    assert [p for p, text in SOURCES.items() if re.search(writes_file, text)] == [STORE]


def test_only_training_writes_progress():
    def writes_progress(node):
        written = isinstance(node, ast.Attribute | ast.Subscript) and type(node.ctx) is ast.Store
        return written and re.search(r"\bprogress\b", ast.unparse(node.value))

    writers = [
        p for p, text in SOURCES.items() if any(map(writes_progress, ast.walk(ast.parse(text))))
    ]
    assert {path.split("/")[1] for path in writers} == {"training"}


def test_only_adapters_reach_into_dependencies():
    private = r"^ *from (?!__future__|e2am)[\w.]*(\._|.* import _)"
    private += r"|\btorch[\w.]*\._[a-z]|^ *from codecarbon"
    users = {path for path, text in SOURCES.items() if re.search(private, text, re.MULTILINE)}
    assert users == {path for path in SOURCES if path.endswith("_adapter.py")}


def test_no_test_imports_another():
    for path in ROOT.glob("tests/**/*.py"):
        assert not re.search(r"^ *(from|import) \S*\btest_", path.read_text("utf-8"), re.MULTILINE)
