"""A few of the Trainer's steps on a sample of a job's data, scaled up to the whole run."""

import dataclasses
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from e2am.data import Dataset
from e2am.data.batches import Batch
from e2am.energy import Usage
from e2am.energy.ledger import Ledger
from e2am.runs import preflight
from e2am.runs.job import Job
from e2am.training import budget, checkpoint, evaluation, fast_forward
from e2am.training import device as devices
from e2am.training.state import Training

# The sample has about this many images, so that starting a pass over it is a small part of one.
SAMPLE_IMAGES = {"cpu": 768, "cuda": 8192, "mps": 4096}
# The heap still grows in a second step. A card also chooses kernels, and captures a graph.
WARM_UP_STEPS = {"cpu": 2, "cuda": 10, "mps": 3}
# Of a lap's time.
SCORING_SHARE = 0.25
# In an epoch of more updates than this, the short last one is taken to cost by its images.
FEW_UPDATES = 30
MAX_LAPS = 10
# Shares of the run: the earliest that a lap stands for, and one at which every schedule is over.
EARLY, LATE = 0.5 / MAX_LAPS, 0.99


@dataclass
class Forecast:
    # What a run pays once: starting its techniques, warming up, and saving its weights.
    once: Usage
    # All of its steps, validation, test and checkpoints, at the pace of each lap.
    laps: list[Usage]
    # Below 1 if a budget ends it sooner than its epochs.
    share_in_budget: float = 1.0

    def total(self) -> Usage:
        return self.once + sum(self.laps, Usage()) * (1 / len(self.laps))


@contextmanager
def replaced(owner: object, name: str, value: Any) -> Iterator[None]:
    """An attribute or method of this one object."""
    attributes, missing = vars(owner), object()
    before, attributes[name] = attributes.get(name, missing), value
    try:
        yield
    finally:
        if before is missing:
            del attributes[name]
        elif attributes[name] is value:  # Or a technique has put something else there meanwhile.
            attributes[name] = before


def _sample(dataset: Dataset, train: int, val: int) -> Dataset:
    """The first images of the training and validation splits, and one test image."""
    kept = dataset.train[:train], dataset.val[:val], dataset.test[:1]
    indices, ends = np.concatenate(kept), np.cumsum([len(span) for span in kept]).tolist()
    return dataclasses.replace(
        dataset,
        rows=dataset.rows[indices],
        known_digests=None,
        labels=dataset.labels[indices],
        train=range(ends[0]),
        val=range(ends[0], ends[1]),
        test=range(ends[1], ends[2]),
    )


class Probe:
    """It takes the job over, whose data becomes the sample."""

    def __init__(self, job: Job) -> None:
        self.job, self.whole, self.settings = job, job.dataset, job.config.train
        job.dataset, began = _sample(self.whole, self.settings.batch_size, 1), time.perf_counter()
        job.dataset.digests()
        # What a run takes to see that it can read every image.
        self.check_sec = (time.perf_counter() - began) * len(self.whole) / len(job.dataset)
        preflight.check_batches(job)
        unit = self.settings.batch_size * 2
        images = max(unit, SAMPLE_IMAGES[job.device.type] // unit * unit)
        job.dataset = _sample(self.whole, images, images // 2)
        self.work_changes = any(each.work_follows for each in job.techniques.values())
        # By the id of each optimiser or augmentation that a technique added, the technique's name.
        self.added_by: dict[int, str] = {}
        # What the batches of a step pass through.
        self.deliver: Callable[[Iterator[Batch]], Iterator[Batch]] = iter
        self.step_sec = math.inf
        self._sync = devices.metered(job.device)[1]
        self._ledger, self._once = Ledger(job.meter), Usage()
        self._warmed_for: list | None = None

    @contextmanager
    def started(self) -> Iterator[None]:
        with self.job.metered():
            with ExitStack() as watched:
                for name, technique in self.job.techniques.items():
                    start = partial(self._start_technique, name, technique.start)
                    watched.enter_context(replaced(technique, "start", start))
                self.trainer = self.job.build_trainer()
            self.training = training = self.trainer.training
            self._once += self._ledger.lap()
            self.step_images = min(
                self.settings.batch_size * training.batches_per_update, len(self.whole.train)
            )
            yield

    def _start_technique(
        self, name: str, start: Callable[[Training], None], training: Training
    ) -> None:
        feed, earlier = training.batches.feed, [training.batches.augment, *training.optimizers]
        self._once += self._ledger.lap()
        start(training)
        # One that replaces the feed has read the sample, and in a run it reads every image.
        scale = 1 if training.batches.feed is feed else len(self.whole) / len(self.job.dataset)
        self._once += self._ledger.lap() * scale
        for part in (training.batches.augment, *training.optimizers):
            if part not in earlier:
                self.added_by[id(part)] = name

    def now(self) -> float:
        """Once the device has caught up. The clock stands still during other trials' turns."""
        self._sync()
        return self.job.meter.clock.now()

    @property
    def run_steps(self) -> int:
        return self.settings.epochs * math.ceil(len(self.whole.train) / self.step_images)

    def moments(self, count: int) -> list[float]:
        """Shares of the run, each of which stands for an equal part of it."""
        if not self.work_changes:
            return [LATE] * count
        middles = [(part + 0.5) / count for part in range(count)]
        return [*middles[:-1], LATE] if count == MAX_LAPS else middles

    def move_to(self, moment: float) -> None:
        training, techniques = self.training, self.trainer.techniques
        by_share = [each for each in techniques if "share" in each.work_follows]
        by_epoch = [each for each in techniques if "epoch" in each.work_follows]
        # A used budget would also start a technique that waits for a later epoch.
        if by_share or not by_epoch or budget.is_set(self.settings):
            training.use_budget(moment)
        if by_epoch:
            fast_forward.skip_epochs(training, int(moment * self.settings.epochs), by_epoch)
        fast_forward.skip_updates(training, int(moment * self.run_steps))

    def batches(self, images: int) -> Iterator[Batch]:
        """Exactly so many images, since a loader's workers would decode ahead for nothing."""
        sample, batch_size = len(self.job.dataset.train), self.settings.batch_size
        whole_batches = sample // batch_size * batch_size or sample
        while images:
            count = images if images <= sample else whole_batches
            yield from self.training.batches.training(0, batch_size, sample - count)
            images -= count

    def train(self, steps: int, step_images: int | None = None) -> float:
        """Gives the seconds that they took."""
        began, images = self.now(), step_images or self.step_images
        # Where the data is one step with a short batch, each step is a pass of its own.
        together = steps if images % self.settings.batch_size == 0 else 1
        self.trainer.model.train()
        for step in range(steps):
            if step % together == 0:
                batches = self.deliver(self.batches(together * images))
            self.trainer.train_step(batches, images)
        return self.now() - began

    def train_for(self, seconds: float) -> tuple[int, float]:
        """One step at least. Gives their number, and the seconds that they took."""
        steps, spent = 0, 0.0
        while not steps or seconds - spent > self.step_sec / 2:
            more = max(1, round((seconds - spent) / self.step_sec))
            steps, spent = steps + more, spent + self.train(more)
            self.step_sec = spent / steps
        return steps, spent

    def meets_new_work(self) -> bool:
        """Whether the last step's work is other than at the last call, by what techniques say."""
        signatures = [(t.work_signature(), t.work_signature()) for t in self.trainer.techniques]
        declared = [first for first, second in signatures if first == second]
        is_new, self._warmed_for = declared != self._warmed_for, declared
        return is_new

    def forecast(
        self, seconds: float, laps: int, after_lap: Callable[[int], None] = lambda _: None
    ) -> Forecast:
        """`after_lap` gets the number of laps that are done: first 0, after the warm-up."""
        with self.started():
            paces: list[Usage] = []
            for moment in self.moments(laps):
                self.move_to(moment)
                paces.append(self._lap(seconds / laps, partial(after_lap, len(paces))))
            ending_epochs = self._time_epoch_end() * self.settings.epochs
            paces = [pace + ending_epochs for pace in paces]
            self.trainer.keep_as_best()
            with tempfile.TemporaryDirectory() as folder:
                checkpoint.write_best(Path(folder), self.training)
            saving = self._ledger.lap()
        every, run_sec = self.settings.checkpoint_every_sec, sum(p.time_sec for p in paces) / laps
        # A checkpoint holds four copies of the weights: the last, the best, and Adam's two.
        checkpoints = saving * (4 * (run_sec // every if every else self.settings.epochs - 1))
        once = self._once + saving * self.settings.keep_weights
        forecast = Forecast(once, [pace + checkpoints for pace in paces])
        total = forecast.total()
        spent = total.time_sec, total.energy_j, self.job.meter.co2_kg(total)
        shares = budget.shares(self.settings, *spent).values()
        forecast.share_in_budget = 1 / max([1.0, *filter(None, shares)])
        return forecast

    def _time_epoch_end(self) -> Usage:
        """After the laps, since a technique may change the work with each epoch that ends."""
        training = self.training
        self._ledger.lap()
        next_epoch = len(training.progress.epochs) + 1
        fast_forward.skip_epochs(training, next_epoch, self.trainer.techniques)
        return self._ledger.lap()

    def _lap(self, seconds: float, when_warm: Callable[[], None]) -> Usage:
        """The whole run, were all of it like this moment."""
        warm_up = step = None
        if self._warmed_for is None or self.work_changes:
            self._ledger.lap()
            self.train(1)
            first = self._ledger.lap()
            if self.meets_new_work():
                warm_up = first + self._warm_up(seconds)
            elif first.time_sec >= seconds > 0:
                step = first  # Too slow to be spent on a warm-up that nothing asks for.
        when_warm()
        step, short_step = self._time_training((1 - SCORING_SHARE) * seconds, step)
        image, hooks = self._time_scoring(SCORING_SHARE * seconds)
        if warm_up:  # A run does this work anyway, so only its excess is paid once.
            usual = step * WARM_UP_STEPS[self.job.device.type] + short_step
            excess = warm_up - usual - image * len(self._warm_up_span()) - hooks
            self._once += Usage(*(value and max(value, 0) for value in vars(excess).values()))
        epochs, whole = self.settings.epochs, self.whole
        whole_steps = (len(whole.train) - self.short_step_images()) / self.step_images
        scoring = image * (epochs * len(whole.val) + len(whole.test)) + hooks * (epochs + 1)
        return (step * whole_steps + short_step) * epochs + scoring

    def _warm_up(self, lap_sec: float) -> Usage:
        """The rest of it, after its first step."""
        if last_images := self.short_step_images():
            self.train(1, last_images)
        self.trainer.evaluate(self._warm_up_span())
        steps = WARM_UP_STEPS[self.job.device.type] - 1
        self.step_sec = self.train(steps) / steps
        usage = self._ledger.lap()
        if self.step_sec < lap_sec:  # Quick steps take longer to settle.
            self.train_for(lap_sec / 2)
            self._time_scoring(SCORING_SHARE * lap_sec)
        return usage

    def _warm_up_span(self) -> range:
        batches = 1 if self.job.device.type == "cpu" else WARM_UP_STEPS[self.job.device.type]
        return self.job.dataset.val[: batches * self.settings.batch_size]

    def short_step_images(self) -> int:
        updates, rest = divmod(len(self.whole.train), self.step_images)
        return rest if updates < FEW_UPDATES else 0

    def _time_training(self, seconds: float, step: Usage | None) -> tuple[Usage, Usage]:
        """The cost of a whole step, unless that is known, and that of an epoch's short last one."""
        self._ledger.lap()
        steps, whole_sec = (0, 0.0) if step else self.train_for(seconds)
        last_images = self.short_step_images()
        last_sec = self.train(1, last_images) if last_images else 0.0
        # One window, split by time, since a short one would fall between a counter's ticks.
        second = self._ledger.lap() * (1 / (whole_sec + last_sec or 1))
        return step or second * (whole_sec / steps), second * last_sec

    def _time_scoring(self, seconds: float) -> tuple[Usage, Usage]:
        """The cost of scoring an image, and that of the techniques' hooks around each split."""
        span, images = self.job.dataset.val[: self.settings.batch_size], 0
        began = self.now()
        with self.trainer.evaluating():
            scoring_began = self.now()
            while not images or self.now() - scoring_began < seconds / 2:
                evaluation.score(self.training, span)
                span, images = self.job.dataset.val, images + len(span)
            scoring_sec = self.now() - scoring_began
        share, usage = scoring_sec / (self.now() - began), self._ledger.lap()
        return usage * (share / images), usage * (1 - share)
