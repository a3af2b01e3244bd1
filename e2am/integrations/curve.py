"""A fit's curve: a point for each epoch's end and each validation."""

from typing import Any

from e2am.energy.ledger import Ledger
from e2am.recording import reported
from e2am.recording.metric_names import ReportedScores
from e2am.results.store import Epoch

SEVERAL_SETS = "of several validation sets, the first was taken; see accuracy_metric"
_COLUMNS = {
    "accuracy": "val_accuracy",
    "loss": "val_loss",
    "perplexity": "val_perplexity",
    "final_f1_score": "val_f1",
}


class Curve:
    def __init__(self, stored: list[Epoch]) -> None:
        """`stored` are the points of a resumed fit's earlier parts."""
        self.points = [p | {"epoch": int(p["epoch"]), "step": int(p["step"])} for p in stored]
        # By step, what each validation gave.
        self.validations: dict[int, ReportedScores] = {}
        for point in self.points:
            figures = {name: point.get(column) for name, column in _COLUMNS.items()}
            if figures := {name: value for name, value in figures.items() if value is not None}:
                self.validations[point["step"]] = ReportedScores(figures)

    def add_point(self, step: int, epochs_done: float, ledger: Ledger) -> None:
        """Points of one step are one row, as an epoch's end and its validation."""
        if self._point_at(step):
            costs = ledger.cumulative_costs()
        else:
            costs = ledger.close_epoch()
            empty = dict.fromkeys(["train_loss", "val_loss", "val_accuracy", "lr"])
            self.points.append({"epoch": len(self.points) + 1, **empty, "step": step})
        self.points[-1] |= {**costs, "epochs_done": epochs_done}

    def add_numbers(self, step: int, **numbers: Any) -> None:
        """Nothing, if that step has no point."""
        if point := self._point_at(step):
            point |= {key: float(value) for key, value in numbers.items() if value is not None}

    def add_validation(self, step: int, scores: ReportedScores) -> None:
        """Of several at one step, as on several sets, the first that has a figure gives it."""
        first = self.validations.get(step, ReportedScores())
        doubts = [SEVERAL_SETS] if first.figures.keys() & scores.figures.keys() else scores.doubts
        self.validations[step] = ReportedScores(scores.figures | first.figures, doubts)
        figures, _ = reported.readable(self.validations[step].figures)
        self.add_numbers(step, **{column: figures.get(name) for name, column in _COLUMNS.items()})

    def validation_at(self, step: int | None) -> ReportedScores:
        """Or else the last."""
        last = list(self.validations.values())[-1] if self.validations else ReportedScores()
        return self.validations.get(step or -1, last)

    @property
    def diverged(self) -> bool:
        losses = [point["train_loss"] for point in self.points if point["train_loss"] is not None]
        return bool(losses) and reported.is_lost(losses[-1])

    def _point_at(self, step: int) -> Epoch | None:
        return self.points[-1] if self.points and self.points[-1]["step"] == step else None
