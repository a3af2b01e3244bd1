"""A fit's record in the results folder, which later scores update, from any process."""

import logging
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist
from pydantic import BaseModel, ValidationError

from e2am.common import files
from e2am.integrations import resume
from e2am.integrations.quality import QualityChoice, QualityState, Standing
from e2am.integrations.splits import Split, weights_digest
from e2am.recording.metric_names import ReportedScores
from e2am.recording.recording import LOSS_NOT_FINITE, Recording
from e2am.results import table
from e2am.results.record import Record
from e2am.results.store import Store

log = logging.getLogger(__name__)

STATE_FILE = "callback.json"
NOT_TESTED = "it comes from validation, and not from a test after the training"


def _is_later_rank() -> bool:
    """Each rank that is forked later has a copy of what the launching process holds."""
    return dist.is_available() and dist.is_initialized() and dist.get_rank() > 0


class FitState(BaseModel):
    """How the process that launched a fit finds it, and how a later one knows its model."""

    callback_id: str
    saved_at: float = 0
    model_id: int | None = None
    weights_digest: str | None = None
    # Of the weights in each of its checkpoints, which may be loaded into another object.
    checkpoint_digests: list[str] = []
    training_diverged: bool = False
    quality: QualityState = QualityState()


class StoredFit(Recording):
    def __init__(
        self,
        record: Record,
        store: Store,
        state: FitState,
        writes: bool,
        training_data: Sequence[Split] = (),
    ) -> None:
        super().__init__(record, store, writes=writes)
        self.state, self.quality = state, QualityChoice(state.quality, list(training_data))
        # By step. With None, the stored ones stay as they are.
        self.checkpoints: dict[int, resume.ResumePoint] | None = None
        # Only in the process that made the fit.
        self.model: weakref.ref | None = None
        self._warned_of_saving = False

    @classmethod
    def load(cls, store: Store, record: Record) -> "StoredFit | None":
        with suppress(OSError, ValidationError):
            state = FitState.model_validate_json((store.folder(record) / STATE_FILE).read_bytes())
            return cls(record, store, state, writes=not _is_later_rank())
        return None

    @property
    def _leads(self) -> bool:
        return self.writes and not _is_later_rank()

    def row(self) -> dict[str, Any] | None:
        return table.row(self.record) if self.record.has_row else None

    def has_model(self, model: torch.nn.Module, checkpoint_run_id: str | None) -> bool:
        """A forked process has the object at the same address. A spawned one has only a copy."""
        is_same = self.model() is model if self.model else id(model) == self.state.model_id
        if is_same or checkpoint_run_id == self.record.run_id:
            return True
        digests = list(filter(None, [self.state.weights_digest, *self.state.checkpoint_digests]))
        return bool(digests) and weights_digest(model) in digests

    def offer_score(self, scores: ReportedScores, split: Split, is_test: bool) -> None:
        """After the fit."""
        if refusal := self.quality.offer(split, is_test):
            self.ignore_score(refusal)
            return
        self.finish_with(scores)
        if self._leads:
            log.info("This score is the quality of run %s.", self.record.run_id)

    def ignore_score(self, reason: str) -> None:
        if self._leads:
            log.warning("this score is not the quality of run %s: %s.", self.record.run_id, reason)

    def finish_with(self, scores: ReportedScores, incomplete: str | None = None) -> None:
        """`incomplete` is why it can have no row."""
        is_validation = scores.figures and self.state.quality.standing != Standing.TEST
        doubts = [*scores.doubts, NOT_TESTED] if is_validation else scores.doubts
        diverged = self.set_figures(scores.figures, doubts) or self.state.training_diverged
        if incomplete:
            self.fail("interrupted", incomplete)
        else:
            self.finish(LOSS_NOT_FINITE if diverged else None)

    def save(self) -> None:
        self.state.saved_at = time.time()
        super().save()

    def _write(self) -> None:
        if not self._leads:
            return
        store, record = self.store, self.record
        try:
            store.folder(record).mkdir(parents=True, exist_ok=True)
            # First, since a record without this file passes for one from before it was kept.
            if self.checkpoints is not None:
                resume.save_checkpoints(store.folder(record), self.checkpoints)
            super()._write()
            files.write_text(store.folder(record) / STATE_FILE, self.state.model_dump_json() + "\n")
        except OSError as error:  # The user's training matters more than its record.
            if not self._warned_of_saving or record.status != "running":
                log.warning("cannot store the run in %s (%s).", store.root, error.strerror)
            self._warned_of_saving = True
