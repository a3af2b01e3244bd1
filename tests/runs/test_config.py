import csv

import pytest

from tests.support.runs import (
    ROOT,
    config,
    on,
)

with (ROOT / "results" / "reference" / "published.csv").open() as file:
    PUBLISHED = list(csv.DictReader(file))

WORDS = {"cache": "cache", "amp": "amp", "grad_accum": "accum", "adaptive_lr": "adaptive"}

WORDS |= {"l1": "l1", "eag": "eag"}


@pytest.mark.parametrize("published", PUBLISHED, ids=lambda row: row["variant_name"])
def test_a_variant_changes_its_techniques_and_nothing_else(published):
    name = published["variant_name"]
    variant, plain = config(f"+variant={name}"), config()
    assert variant.label() == (published["method_group"], name)
    assert variant.enabled() == [t for t, word in WORDS.items() if word in name or "full" in name]
    for entry in variant.techniques.values():
        entry["enabled"] = False
    variant.variant = None
    assert variant == plain


def test_a_changed_variant_is_custom():
    assert config().label() == ("custom", "custom_none")
    assert config("+variant=C1_cache", *on("l1")).label() == ("custom", "custom_cache_l1")
    off = "techniques.cache.enabled=false"
    assert config("+variant=C2_cache_amp", off).label() == ("custom", "custom_amp")
    assert config("+variant=C1_cache", *on("cache")).label()[1] == "C1_cache"
