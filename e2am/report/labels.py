"""The names that people read. Files for programs keep the stored ones."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import yaml

from e2am.analysis.arms import Arm
from e2am.analysis.findings import Study
from e2am.results.identity import techniques_on
from e2am.results.record import Kind, Record

_PLAIN = "no techniques"


@cache
def _built_in() -> dict[str, dict[str, str]]:
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8"))


def technique(name: str) -> str:
    return _built_in()["techniques"].get(name, name)


def techniques(names: Iterable[str]) -> str:
    return ", ".join(map(technique, sorted(names)))


def capitalised(text: str) -> str:
    """For the start of a sentence. A user's name keeps its case."""
    is_ours = text in (_PLAIN, *_built_in()["techniques"].values())
    return text[0].upper() + text[1:] if is_ours else text


def as_subject(label: str) -> str:
    return f"training with {label}" if label == _PLAIN else label


def run_name(record: Record) -> str:
    """Its variant's name. A run without a variant is known by its techniques."""
    stored, chosen = record.variant_name, (record.config.get("variant") or {}).get("name")
    is_unnamed = record.kind is Kind.TRAINER and stored.startswith("custom_") and stored != chosen
    return (" + ".join(map(technique, techniques_on(record))) or _PLAIN) if is_unnamed else stored


def _label(record: Record) -> str:
    known = _built_in()["variants"] if record.kind is Kind.TRAINER else {}
    return known.get(record.variant_name) or run_name(record)


def _arm_label(arm: Arm, given: Mapping[str, str], all_plain: bool) -> str:
    """Its name is its variant's, and in brackets any settings that tell it apart."""
    settings = arm.name.removeprefix(arm.variant)
    if arm.name in given:
        return given[arm.name]
    if arm.variant in given:
        return given[arm.variant] + settings
    return settings[2:-1] if all_plain and settings else _label(arm.record) + settings


def apply(study: Study, given: Mapping[str, str]) -> None:
    """`given` has the user's labels, by an arm's name or its variant's."""
    all_plain = all(run_name(arm.record) == _PLAIN for arm in study.arms)
    labels = [_arm_label(arm, given, all_plain) for arm in study.arms]
    counts = Counter(labels)
    for arm, variant, label in zip(study.arms, study.variants, labels, strict=True):
        variant.label = label if counts[label] == 1 else f"{label} ({arm.name})"
        if arm.name in given or arm.variant in given:
            study.labelled_by_user.add(arm.name)
