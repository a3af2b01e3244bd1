"""`--fail-above`: whether each command stays within a limit of extra energy over the baseline."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from e2am.analysis.comparison import Comparison, Reason, Verdict
from e2am.analysis.confounders import Confounder
from e2am.analysis.findings import Study
from e2am.common.errors import UserError
from e2am.report.gate import Answer, GateResult, GateRow
from e2am.results.commands import failed_commands
from e2am.results.record import Record

DEFAULT_MOST_SEEDS = 20
_NO_ANSWER = (Reason.FAILED, Reason.DIVERGED, Reason.NO_READING, Reason.BEFORE_FIRST_LOOK)


@dataclass
class Gate:
    # 0.05 is 5% more than the baseline.
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Gate":
        """Without its sign, 0.5 could be half or half a per cent."""
        if not (match := re.fullmatch(r"\+?(\d{1,6}\.?\d*|\.\d+) ?%", text)):
            raise UserError(f"--fail-above takes a percentage of 0 or more, as 5%, not '{text}'.")
        return cls(float(match[1]) / 100)

    def answer(self, pair: Comparison) -> Answer:
        """The whole interval must lie on one side of the limit."""
        energy = pair.energy
        if energy is None or energy.low is None or energy.high is None or pair.reason in _NO_ANSWER:
            return Answer.UNDECIDED
        # A card's state has a size. Any other cause may have made the change, in its direction.
        slack = math.exp(pair.gpu_state_effect or 0)
        is_confounded = pair.other_cause not in (None, Confounder.GPU_STATE)
        if (1 + energy.low) / slack > 1 + self.limit and not is_confounded:
            return Answer.ABOVE
        only_adds = pair.other_cause is Confounder.STEADY_DRIFT and energy.change > 0
        may_hide_more = is_confounded and not (only_adds or pair.verdict is Verdict.NO_DIFFERENCE)
        if (1 + energy.high) * slack <= 1 + self.limit and not may_hide_more:
            return Answer.WITHIN
        return Answer.UNDECIDED

    def is_answered(self, pair: Comparison) -> bool:
        return self.answer(pair) is not Answer.UNDECIDED

    def result(
        self,
        names: Sequence[str],
        studies: Sequence[Study],
        records: Sequence[Record],
        failed_warmup: str | None = None,
    ) -> GateResult:
        """`names` are the variants', and begin with the baseline's."""
        rows = [self._row(name, studies) for name in names[1:]]
        answers = {row.answer for row in rows}
        was_edited = any(record.command and record.command.edited for record in records)
        broken = failed_commands(records) + [r for r in records if r.status == "diverged"]
        failures = [(record.variant_name, record.seed) for record in broken]
        failures += [(failed_warmup, None)] if failed_warmup else []
        if failures or not records:
            answer = Answer.FAILED
        elif was_edited:  # Its runs are of no one state of the code.
            answer = Answer.UNDECIDED
            rows = [GateRow(row.name, Answer.UNDECIDED) for row in rows]
        else:
            answer = next(
                a for a in (Answer.ABOVE, Answer.UNDECIDED, Answer.WITHIN) if a in answers
            )
        return GateResult(answer, self.limit, names[0], rows, was_edited, failures)

    def _row(self, name: str, studies: Sequence[Study]) -> GateRow:
        for study in studies:  # The largest comes first.
            for arm, variant in zip(study.arms, study.variants, strict=True):
                if arm.variant == name and (pair := variant.vs_baseline):
                    return GateRow(name, self.answer(pair), pair, study)
        return GateRow(name, Answer.UNDECIDED)
