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
def score(training: Training, span: range) -> Scores:
    """Each rank scores its shard, and all get the scores of the whole split."""
    ranks = training.ranks
    shard = span[ranks.rank :: ranks.size]
    loss = torch.zeros((), device=training.device)
    guesses = [torch.empty(0, dtype=torch.int64, device=training.device)]
    # One context for all batches, so that mixed precision casts the weights once.
    with training.forward_context():
        batches = training.batches.plain(shard, training.own_batch_size) if shard else ()
        for images, labels in batches:
            logits = training.predict(images)
            loss += F.cross_entropy(logits, labels, reduction="sum")
            guesses.append(logits.argmax(1))
    shares = ranks.gather((loss.item(), torch.cat(guesses).cpu().numpy()))
    truth = training.batches.dataset.labels[span.start : span.stop]
    guessed = np.empty_like(truth)
    for rank, (_, share) in enumerate(shares):
        guessed[rank :: ranks.size] = share
    mean_loss = sum(summed for summed, _ in shares) / len(span)
    return Scores(mean_loss, float((truth == guessed).mean()), macro_f1(truth, guessed))


def macro_f1(truth: np.ndarray, guessed: np.ndarray) -> float:
    """As scikit-learn's, whose import would add over a second to every job."""
    sizes = np.bincount(np.concatenate([truth, guessed]))
    hits = np.bincount(truth[truth == guessed], minlength=len(sizes))
    return float((2 * hits[sizes > 0] / sizes[sizes > 0]).mean())
