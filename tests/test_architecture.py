"""Imports follow the one-way flow of docs/architecture.md, also those made inside functions."""

import grimp
import pytest

# Each may import only from the lines above its own. A module belongs to its longest match.
LAYERS = [
    "errors ordering paths signals text_table torchrun units energy",
    "console flags settings usercode",
    "results data models",
    "training.ranks",
    "training.state",
    "techniques",
    "config",
    "training",
    "launch",
    "analysis",
    "publish",
    "edge",
    "train plan api",
    "cli",
    "__main__",
]
LEVEL = {f"e2am.{name}": n for n, names in enumerate(LAYERS) for name in names.split()}


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph(
        "e2am", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )


def part(module):
    matches = [name for name in LEVEL if f"{module}.".startswith(f"{name}.")]
    assert matches, f"give {module} its place in LAYERS"
    return max(matches, key=len)


def test_imports_flow_one_way(graph):
    # The bare package is left out: it holds the version, and loads its public names on first use.
    ours = graph.find_descendants("e2am")
    imports = [(a, b) for a in ours for b in graph.find_modules_directly_imported_by(a) & ours]
    across = [(a, b) for a, b in imports if part(a) != part(b)]
    assert ("e2am.training.job", "e2am.config") in across
    assert [(a, b) for a, b in across if LEVEL[part(a)] <= LEVEL[part(b)]] == []


@pytest.mark.parametrize("package", ["energy", "results", "analysis", "publish"])
def test_meters_and_what_reads_records_need_no_torch(graph, package):
    assert graph.chain_exists("e2am.training", "torch", as_packages=True)
    assert not graph.find_shortest_chains(f"e2am.{package}", "torch")


@pytest.mark.parametrize("package", ["analysis", "publish"])
def test_conclusions_come_from_records_alone(graph, package):
    reached = graph.find_upstream_modules(f"e2am.{package}", as_package=True)
    assert not {m for m in reached if m.startswith(("e2am.data", "e2am.models"))}
    levels = {LEVEL[part(module)] for module in reached if module.startswith("e2am.")}
    assert not levels & set(range(LEVEL["e2am.training.ranks"], LEVEL["e2am.analysis"]))
