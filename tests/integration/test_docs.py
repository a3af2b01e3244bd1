"""The manual's links lead somewhere, and its reference misses nothing."""

import re

import pytest
import yaml

import e2am
from e2am.overrides import compose
from e2am.results.table import COLUMNS
from tests.support.runs import ROOT

PAGES = [*ROOT.glob("*.md"), ROOT / "results/reference/README.md", *ROOT.glob("docs/*.md")]


def prose(path):
    return "".join(path.read_text("utf-8").split("```")[::2])


def anchors(path):
    headings = re.findall(r"^#+ (.+)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_page_column_and_study_is_listed():
    readme, results, studies = (
        prose(ROOT / name) for name in ("README.md", "docs/results.md", "docs/studies.md")
    )
    assert [p.name for p in ROOT.glob("docs/*.md") if f"(docs/{p.name})" not in readme] == []
    assert [name for name in COLUMNS if f"`{name}`" not in results] == []
    # The manual's own examples may have been tried in this clone.
    ours = set(compose.options("experiment")) - {"my_study", "first"}
    assert [name for name in ours if f"`{name}`" not in studies] == []


def test_the_citation_is_of_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))["version"] == e2am.__version__
