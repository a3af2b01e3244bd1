"""What a study shows of each technique, from the comparisons that switch it alone."""

from dataclasses import dataclass

from e2am.analysis.arms import RECIPES, Arm
from e2am.analysis.comparison import Comparison, Verdict
from e2am.analysis.findings import Study, VariantResult

_OPEN = (Verdict.CANNOT_TELL, Verdict.DID_NOT_ACT)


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
    """One for each technique that was switched alone, then one for each variant that is left."""
    candidates: dict[str, list[Finding]] = {}
    unexplained = []
    for arm, variant in zip(study.arms, study.variants, strict=True):
        pairs = [pair for pair in (variant.vs_baseline, variant.vs_previous) if pair]
        found = [Finding(variant, p, _added_technique(arm, p, study.arms)) for p in pairs]
        for finding in found:
            if finding.technique:
                candidates.setdefault(finding.technique, []).append(finding)
        if variant.vs_baseline and not any(finding.technique for finding in found):
            unexplained.append(Finding(variant, variant.vs_baseline))

    def weakness(finding: Finding) -> tuple[bool, bool]:
        return finding.comparison.verdict in _OPEN, finding.is_step

    return [min(alike, key=weakness) for alike in candidates.values()] + unexplained


def saving_combinations(study: Study) -> list[Finding]:
    """The variants that add several techniques and save, the largest saving first."""
    saving = [
        (pair.energy.change, Finding(variant, pair))
        for variant in study.variants
        if (pair := variant.vs_baseline) and pair.energy
        if len(pair.switched) > 1 and pair.verdict is Verdict.SAVES
    ]
    return [finding for _, finding in sorted(saving, key=lambda entry: entry[0])]
