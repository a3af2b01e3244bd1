"""Loss, accuracy and macro F1 on one split."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from sklearn.metrics import f1_score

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
    f1 = f1_score(truth, guessed, average="macro", zero_division=0)
    return Scores(loss.item() / len(span), float((truth == guessed).mean()), float(f1))
