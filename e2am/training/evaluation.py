"""Loss, accuracy and macro F1 on one split."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from e2am.training.state import Training


class Scores(NamedTuple):
    loss: float
    accuracy: float
    f1: float


@torch.no_grad()
def evaluate(training: Training, span: range) -> Scores:
    training.model.eval()
    loss = torch.zeros((), device=training.device)
    guesses = []
    # One context for all batches, so that mixed precision casts the weights once.
    with training.forward_context():
        for images, labels in training.batches.plain(span, training.settings.batch_size):
            logits = training.model(images).float()
            loss += F.cross_entropy(logits, labels, reduction="sum")
            guesses.append(logits.argmax(1))
    truth = training.batches.dataset.labels[span.start : span.stop]
    guessed = torch.cat(guesses).cpu().numpy()
    accuracy = float((truth == guessed).mean())
    return Scores(loss.item() / len(span), accuracy, macro_f1(truth, guessed))


def macro_f1(truth: np.ndarray, guessed: np.ndarray) -> float:
    """As scikit-learn's, whose import would add over a second to every job."""
    sizes = np.bincount(np.concatenate([truth, guessed]))
    hits = np.bincount(truth[truth == guessed], minlength=len(sizes))
    return float((2 * hits[sizes > 0] / sizes[sizes > 0]).mean())
