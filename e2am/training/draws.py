"""Random numbers for libraries that take them from the global generators."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from e2am.training.state import Training


class BatchDraws:
    """They depend on the seed and the batch's place alone, and leave dropout's stream as it is.

    So a run resumes exactly, and switching one technique on changes nothing else.
    """

    def __init__(self, training: Training, stream: int) -> None:
        self._training, self._stream = training, stream
        self._step, self._batch = (-1, -1), 0

    @contextmanager
    def seed_next_batch(self) -> Iterator[None]:
        training = self._training
        step = len(training.progress.epochs), training.progress.images_done
        self._step, self._batch = step, self._batch + 1 if step == self._step else 0
        place = [training.batches.seed, self._stream, training.ranks.rank, *step, self._batch]
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        numpys = np.random.get_state()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            np.random.seed(seed)
            try:
                yield
            finally:
                np.random.set_state(numpys)
