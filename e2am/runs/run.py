"""One run: prepared, claimed, and then skipped, resumed or trained."""

import logging
from contextlib import ExitStack
from typing import Any

from e2am.analysis.looks import LOOKS
from e2am.common import console
from e2am.common.errors import Diverged, UserError
from e2am.recording.recording import Recording
from e2am.results.record import Record
from e2am.results.store import Store
from e2am.runs import display, notices, preflight, resume
from e2am.runs.config import Config
from e2am.runs.failures import explained
from e2am.runs.job import JobBuilder
from e2am.runs.metered_training import MeteredTraining
from e2am.runs.sweep_context import SweepContext
from e2am.training import distributed

log = logging.getLogger(__name__)


def run(
    config: Config, origin: dict[str, Any] | None = None, sweep: SweepContext | None = None
) -> Record:
    """The completed record: from training, from resuming, or found already finished.

    `origin` has the fields of the record that say how the run was asked for.
    """
    if config.until_decided and not sweep:
        raise UserError("until_decided adds seeds to a sweep of `e2am train`, and this is one run.")
    store = Store(config.results_dir)
    try:
        ranks = distributed.join()
        ranks.from_leader(store.check_writable)
        with console.held_back():
            job = JobBuilder(ranks=ranks).build(config)
            preflight.check_settings(job)
            stored = store.records(quiet=True)
            preflight.keep_earlier_key(job, stored)
            record = job.record
            vars(record).update(origin or {})
            if sweep:
                record.turn_group, record.control = sweep.turn_group, sweep.control
                record.followed_by = sweep.followed_by
                record.looks = LOOKS if config.until_decided else []
            if is_shown := not sweep or sweep.prints_summary:
                display.announce(job)
            display.warn_of_inactive_parts(job)
        with ExitStack() as claimed:
            # Waiting would waste the group's turns.
            claim = store.claim(record, wait=record.turn_group is None)
            earlier = ranks.from_leader(lambda: claimed.enter_context(claim))
            found = resume.decide(record, earlier, config.repeat, store)
            if found and found.finished:
                if new := [s for s in record.searches if s not in found.searches]:
                    found.searches += new  # It is a trial of this search too.
                    Recording(found, store, updates_table=False).save()
                display.skipped(record := found)
            else:
                if ranks.leads and not earlier and not sweep:  # A sweep has said them, once.
                    for notice in notices.before_start(record, stored):
                        log.warning("%s", notice)
                if is_shown:
                    display.warn_if_slow(job)
                preflight.check_batches(job)
                preflight.warn_of_splits(job)
                MeteredTraining(job, store, found, sweep).run()
        # A sweep rebuilds the table itself, since a job could be suspended while it holds the lock.
        if ranks.leads and not sweep:
            store.rebuild_table(record)
    except Exception as error:
        raise explained(error, config) from None
    if record.status == "diverged":
        raise Diverged(record.error)
    return record
