"""What a study shows of each technique, from the comparisons that switch it alone."""

from dataclasses import dataclass

from e2am.analysis.arms import RECIPES, Arm
from e2am.analysis.comparison import Comparison, Verdict
from e2am.analysis.findings import Study, VariantResult
from e2am.common.grouping import grouped

CHANGES = (Verdict.SAVES, Verdict.LESS_ACCURATE, Verdict.COSTS)


@dataclass
class Finding:
    variant: VariantResult
    comparison: Comparison
    # What the variant adds to its reference, if the finding is about that and not the variant.
    technique: str | None = None

    @property
    def is_step(self) -> bool:
        return self.comparison is not self.variant.vs_baseline


def _added_technique(arm: Arm, pair: Comparison | None, arms: list[Arm]) -> str | None:
    """None also if the study has it with several settings, since no row then speaks for it."""
    if not pair or len(pair.switched) != 1 or not pair.switched <= arm.techniques:
        return None
    (name,) = pair.switched
    users = [other for other in arms if name in other.techniques]
    own_settings = {
        str(sorted(i for i in other.settings.items() if i[0].startswith(f"techniques.{name}.")))
        for other in users
    }
    is_alike = len(own_settings) == 1 and all(other.name == other.variant for other in users)
    return name if is_alike and arm.group != RECIPES else None


def findings(study: Study) -> list[Finding]:
    """Those of each technique that was switched alone, then one for each variant that is left."""
    candidates: dict[str, list[Finding]] = {}
    unexplained = []
    for arm, variant in zip(study.arms, study.variants, strict=True):
        pairs = [pair for pair in (variant.vs_baseline, variant.vs_previous) if pair]
        found = [Finding(variant, p, _added_technique(arm, p, study.arms)) for p in pairs]
        for finding in found:
            if finding.technique:
                candidates.setdefault(finding.technique, []).append(finding)
        if variant.vs_baseline and not any(finding.technique for finding in found):
            # What a recipe's ablation shows is its difference from the whole recipe.
            whole = variant.vs_previous if arm.group == RECIPES else None
            unexplained.append(Finding(variant, whole or variant.vs_baseline))
    return [one for alike in candidates.values() for one in _telling(study, alike)] + unexplained


def _telling(study: Study, alike: list[Finding]) -> list[Finding]:
    """Of one technique: one for each kind of change that it made, or else the most telling."""

    def weakness(finding: Finding) -> tuple[bool, bool, bool]:
        pair = finding.comparison
        is_worse = study.quality.is_worse(pair.quality)
        return not is_worse, pair.verdict is not Verdict.NO_DIFFERENCE, finding.is_step

    alone_first = sorted(alike, key=lambda finding: finding.is_step)
    by_verdict = grouped(alone_first, lambda finding: finding.comparison.verdict)
    changes = [by_verdict[verdict][0] for verdict in CHANGES if verdict in by_verdict]
    return changes or [min(alike, key=weakness)]


def saving_combinations(study: Study) -> list[Finding]:
    """The variants that switch several techniques and save, with no clear loss of quality.

    The first has the fewest techniques of those within the margin of the largest saving.
    """
    saving = [
        (pair.energy.change, len(pair.switched), Finding(variant, pair))
        for variant in study.variants
        if (pair := variant.vs_baseline) and pair.energy
        if len(pair.switched) > 1 and pair.verdict is Verdict.SAVES
    ]
    near_best = min((change for change, *_ in saving), default=0) + study.margin
    saving.sort(key=lambda entry: (entry[0] > near_best, entry[1], entry[0]))
    return [finding for *_, finding in saving]
