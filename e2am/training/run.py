"""One run: prepared, claimed, and then skipped, resumed or trained."""

import logging
from contextlib import ExitStack
from functools import cache

from e2am import console
from e2am.config import Config
from e2am.errors import Diverged
from e2am.results.record import Record
from e2am.results.store import Store
from e2am.training import display
from e2am.training.execution import Execution
from e2am.training.failures import explained
from e2am.training.job import Preparer, config_key
from e2am.training.ranks import join

log = logging.getLogger(__name__)


def _finished_run(earlier: list[Record], repeat: bool | int) -> Record | None:
    """The run that makes another with its config_key needless."""
    finished = [record for record in earlier if record.finished]
    return finished[-1] if repeat is not True and len(finished) > repeat else None


class Survey:
    """Looks over many jobs without running any. The data, model and records are read once."""

    def __init__(self) -> None:
        self._prepare = Preparer(reuse_models=True)
        self._stored = cache(lambda root: Store(root).records())

    def __call__(self, config: Config) -> tuple[Record, Record | None]:
        """The record that the job would start with, and the run that makes it needless."""
        record = self._prepare(config).record
        earlier = [r for r in self._stored(config.results_dir) if r.config_key == record.config_key]
        return record, _finished_run(earlier, config.repeat)


def _warn_of_other_hardware(record: Record, stored: list[Record]) -> None:
    """A notebook or a requeued job may come back on another machine, and expect to resume."""
    for other in reversed(stored):
        if other.seed == record.seed and other.variant_name == record.variant_name:
            there, here = other.hardware, record.hardware
            if config_key(record.model_copy(update={"hardware": there})) == other.config_key:
                keys = [key for key in {**there, **here} if there.get(key) != here.get(key)]
                changes = "; ".join(f"{k} was {there.get(k)}, is {here.get(k)}" for k in keys)
                log.warning(
                    "%s is from other hardware (%s), so this starts afresh.", other.run_id, changes
                )
                return


def run(config: Config, overrides: list[str] | None = None) -> Record:
    """The completed record: from training, from resuming, or found already finished."""
    store = Store(config.results_dir)
    try:
        ranks = join()
        ranks.from_leader(store.check_writable)
        with console.held_back():
            job = Preparer(ranks=ranks)(config)
            job.record.overrides = overrides or []
            display.announce(job)
        with ExitStack() as claimed:
            claim = store.claim(job.record.config_key)
            earlier = ranks.from_leader(lambda: claimed.enter_context(claim))
            if record := _finished_run(earlier, config.repeat):
                display.skipped(record)
            else:
                if ranks.leads and not earlier:
                    _warn_of_other_hardware(job.record, store.records())
                display.warn_if_slow(job)
                job.check()
                cut = next((r for r in reversed(earlier) if not r.finished), None)
                record = Execution(job, store, cut).execute()
        if ranks.leads:
            store.rebuild_table(record)
    except Exception as error:
        raise explained(error, config) from None
    if record.status == "diverged":
        raise Diverged(record.error)
    return record
