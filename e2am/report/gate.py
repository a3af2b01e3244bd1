"""A gate's answer: as sentences, as JSON, and as a few lines of Markdown for a pull request."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from e2am.analysis.comparison import Comparison, can_use_more_seeds
from e2am.analysis.findings import Study
from e2am.common import units
from e2am.common.errors import JobsFailed, UserError
from e2am.report import wording
from e2am.report.formats import markdown_text

FILE, _TITLE = "gate.md", "### Energy gate: "


class Answer(str, Enum):
    """Each value is the name that programs read in the JSON."""

    WITHIN = "within"
    ABOVE = "above"
    UNDECIDED = "undecided"
    FAILED = "failed"


EXIT_CODES = {
    Answer.WITHIN: 0,
    Answer.FAILED: JobsFailed.exit_code,
    Answer.ABOVE: 3,
    Answer.UNDECIDED: 4,
}
_HEADLINES = {
    Answer.WITHIN: "within the limit of {limit}",
    Answer.ABOVE: "above the limit of {limit}",
    Answer.UNDECIDED: "undecided at the limit of {limit}",
    Answer.FAILED: "no answer, since a run failed or diverged",
}


@dataclass
class GateRow:
    name: str
    answer: Answer
    # Neither, if it has no runs that can be compared with the baseline's.
    comparison: Comparison | None = None
    study: Study | None = None


@dataclass
class GateResult:
    answer: Answer
    limit: float
    baseline: str
    rows: list[GateRow]
    was_edited: bool = False
    # Each variant that failed or diverged, with the seed, or None for its warm-up.
    failures: list[tuple[str, int | None]] = field(default_factory=list)

    @property
    def headline(self) -> str:
        return _HEADLINES[self.answer].format(limit=f"{100 * self.limit:+g}%")


def _why_undecided(pair: Comparison, study: Study) -> str:
    if pair.other_cause:
        return f"{wording.REASONS[pair.other_cause]}."
    if not can_use_more_seeds(pair):
        return f"{wording.reason(study, pair) or 'more seeds would not help'}."
    return "a higher --until-decided adds seeds."


def _sentence(row: GateRow, name: str, baseline: str) -> str:
    pair, study = row.comparison, row.study
    if not (pair and study):
        return f"No runs of {name} can be compared with those of {baseline}."
    if (energy := pair.energy) is None:
        return f"The energy of {name} cannot be judged: {_why_undecided(pair, study)}"
    text = f"Against {baseline}, {name} uses {energy.change:+.1%} {wording.judged_energy(study)}"
    if energy.low is not None and energy.high is not None:
        text += f" (95% interval: {energy.low:+.1%} to {energy.high:+.1%})"
    text += f", from {units.counted(pair.seeds, 'seed')}."
    if row.answer is Answer.UNDECIDED:
        text += f" Undecided: {_why_undecided(pair, study)}"
    if study.quality.is_worse(pair.quality):
        text += f" Its {study.quality.name} is worse, which the gate does not judge."
    return text


def sentences(result: GateResult, names: Mapping[str, str]) -> list[str]:
    """`names` has what to show in place of any variant's name."""
    if result.answer is Answer.FAILED:
        runs = [
            f"{names.get(name, name)} ({'warm-up' if seed is None else f'seed {seed}'})"
            for name, seed in result.failures
        ]
        return [f"These runs did not finish: {wording.listed(runs)}."] if runs else []
    if result.was_edited:
        return ["A file was edited while the commands ran. Run the gate again."]
    baseline = names.get(result.baseline, result.baseline)
    texts = [_sentence(row, names.get(row.name, row.name), baseline) for row in result.rows]
    if any(
        row.study and row.study.estimated and not row.study.measured_parts for row in result.rows
    ):
        texts.append("Energy is estimated from CPU time, since no counter could be read.")
    return texts


def as_values(result: GateResult) -> dict[str, Any]:
    def values(row: GateRow) -> dict[str, Any]:
        pair = row.comparison
        energy = {
            key: pair and getattr(pair.energy, key, None) for key in ("change", "low", "high")
        }
        return {"name": row.name, "answer": row.answer, "seeds": pair and pair.seeds, **energy}

    return {
        "answer": result.answer,
        "exit_status": EXIT_CODES[result.answer],
        "limit": result.limit,
        "baseline": result.baseline,
        "variants": list(map(values, result.rows)),
    }


def markdown(result: GateResult, names: Mapping[str, str]) -> str:
    items = "".join(f"- {markdown_text(text)}\n" for text in sentences(result, names))
    return f"{_TITLE}{result.headline}\n\n{items}"


def remove_earlier(results: Path) -> None:
    """So that a gate that ends without an answer does not leave the last one's."""
    path, advice = results / FILE, "Move it, or choose another --results-dir."
    try:
        if path.exists():
            if not path.read_bytes().startswith(_TITLE.encode()):
                raise UserError(f"{path} is not e2am's, and would be overwritten. {advice}")
            path.unlink()
    except OSError as error:
        raise UserError(f"cannot replace {path} ({error.strerror}). {advice}") from None
