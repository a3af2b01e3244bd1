"""Which of a trainer's scores is the run's quality."""

from enum import IntEnum

from pydantic import BaseModel

from e2am.integrations.splits import Fingerprint, Split


class Standing(IntEnum):
    """A score replaces one that stands lower, or one that stands as high on the same data."""

    VALIDATION_IN_FIT = 0
    VALIDATION_AFTER_FIT = 1
    EVALUATION_ON_OTHER_DATA = 2
    TEST = 3


class QualityState(BaseModel):
    """What another process needs to judge a score."""

    standing: Standing = Standing.VALIDATION_IN_FIT
    training: list[Fingerprint] = []
    validation: list[Fingerprint] = []
    scored: list[Fingerprint] = []


class QualityChoice:
    """Knows splits by their fingerprints, and those that this process has seen by identity too."""

    def __init__(self, state: QualityState, training: list[Split]) -> None:
        self.state, self._training = state, training
        self._validation: list[Split] = []
        self._validated_at: int | None = None
        self._scored: list[Split] = []

    def is_training_data(self, split: Split, during_fit: bool) -> bool:
        if any(map(split.is_part_of, self._training)):
            return True
        if not during_fit:
            return any(split.sampled_fingerprint.is_part_of(known) for known in self.state.training)
        # Reading items is now billed, and could change what is trained on.
        return any(
            split.fingerprint.is_part_of(training.fingerprint)
            for training in self._training
            if (split.is_plain and training.is_plain) or split.size == training.size
        )

    def _may_be_training_data(self, size: int | None) -> bool:
        """Under another transform, nothing but its size gives it away."""
        return size is not None and any(size == known.size for known in self.state.training)

    def add_validation_data(self, step: int, splits: list[Split]) -> None:
        """Only the latest step's are kept, since a trainer may build its loaders anew each time."""
        if step != self._validated_at:
            self._validation, self._validated_at = [], step
        self._validation += splits

    def take_fingerprints(self) -> None:
        self.state.training = [split.sampled_fingerprint for split in self._training]
        self.state.validation = [split.fingerprint for split in self._validation]

    def offer(self, split: Split, is_test: bool) -> str | None:
        """A score after the fit. Gives why it is not the quality, or else takes it as that."""
        validation, fingerprints = self._validation, self.state.validation
        if _among(split, validation[:1], fingerprints[:1]):
            standing = Standing.VALIDATION_AFTER_FIT
        elif is_test:
            standing = Standing.TEST
        elif _among(split, validation, fingerprints):
            return "it is not on the first of the validation sets"
        elif self._may_be_training_data(split.size):
            return "it is no test, and its data has the size of the training data"
        else:
            standing = Standing.EVALUATION_ON_OTHER_DATA
        if standing < self.state.standing:
            return "the run has a score on held-out data that stands above it"
        same_data = _among(split, self._scored, self.state.scored)
        was_doubtful = any(self._may_be_training_data(known.size) for known in self.state.scored)
        replaces = same_data or (was_doubtful and not self._may_be_training_data(split.size))
        if standing == self.state.standing > Standing.VALIDATION_AFTER_FIT and not replaces:
            return "the run has an earlier score on other held-out data"
        self.state.standing, self._scored = standing, [split]
        self.state.scored = [split.fingerprint]
        return None


def _among(split: Split, seen: list[Split], fingerprints: list[Fingerprint]) -> bool:
    return any(map(split.is_same_as, seen)) or any(map(split.fingerprint.is_same_as, fingerprints))
