"""What a study's GPU did with its time, where a reader should know."""

from statistics import fmean

from e2am.analysis.arms import Arm
from e2am.analysis.findings import Study
from e2am.analysis.gpu_effects import MIN_SHARE
from e2am.report.gpu_wording import THROTTLE_CAUSES
from e2am.report.wording import listed
from e2am.techniques import BUILT_IN, built_in

# A card that runs a kernel for less than this share of the time mostly waits.
MOSTLY_WAITING = 0.5
_FOR_USER_CODE = (
    "Try a larger batch, more loader workers, fewer reads such as loss.item(), or CUDA graphs."
)


def gpu_notes(study: Study) -> list[str]:
    return _on_waiting(study) + _on_throttling(study)


def _means(arms: list[Arm], figure: str) -> dict[Arm, float]:
    """For the arms that have it."""
    values = {arm: [getattr(r.gpu_state, figure, None) for r in arm.records] for arm in arms}
    known = {arm: [value for value in values[arm] if value is not None] for arm in arms}
    return {arm: fmean(known[arm]) for arm in arms if known[arm]}


def _shares(study: Study, shares: dict[Arm, float]) -> str:
    return listed([f"{study.label(arm.name)} ({share:.0%})" for arm, share in shares.items()])


def _on_waiting(study: Study) -> list[str]:
    waiting = {arm: s for arm, s in _means(study.arms, "utilization").items() if s < MOSTLY_WAITING}
    if not waiting:
        return []
    names = _shares(study, waiting)
    advice = [_FOR_USER_CODE]
    if study.has_trainer_runs:
        untried = [name for name in BUILT_IN if any(name not in arm.techniques for arm in waiting)]
        cures = (built_in(name).waiting_gpu_advice for name in untried)
        advice = ["Try a larger train.batch_size.", *filter(None, cures)]
    finding = f"The GPU mostly waited for the host, drawing power meanwhile. Utilisation: {names}."
    return [" ".join([finding, *advice])]


def _on_throttling(study: Study) -> list[str]:
    notes = []
    for figure, cause in THROTTLE_CAUSES.items():
        shares = {arm: s for arm, s in _means(study.arms, figure).items() if s >= MIN_SHARE}
        if names := _shares(study, shares):
            notes.append(f"The GPU was throttled ({cause}). Share of the time: {names}.")
    return notes
