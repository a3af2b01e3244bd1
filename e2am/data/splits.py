"""Splits on which an accuracy would mislead."""

import numpy as np

from e2am.common.units import counted
from e2am.data.dataset import Dataset

# With fewer, one image is over three points of accuracy.
MIN_IMAGES = 30
# Most real data sets have a few duplicates, which move no result.
MAX_COPIED_SHARE = 0.01
MAX_SHARE_OF_ONE_CLASS = 0.9


def faults(dataset: Dataset) -> list[str]:
    spans = {"training": dataset.train, "validation": dataset.val, "test": dataset.test}
    digests = {name: dataset.digests()[span] for name, span in spans.items()}
    sizes = {
        name: np.bincount(dataset.labels[span], minlength=len(dataset.classes))
        for name, span in spans.items()
    }
    texts = []
    for held, seen in (("test", "training"), ("validation", "training"), ("test", "validation")):
        copies = np.isin(digests[held], digests[seen])
        if copies.mean() > MAX_COPIED_SHARE:
            texts.append(
                f"{copies.sum()} of {len(copies)} {held} images are copies of {seen} images"
            )
    for held in ("validation", "test"):
        count, commonest = len(spans[held]), sizes[held].argmax()
        if count < MIN_IMAGES:
            texts.append(f"the {held} split has only {counted(count, 'image')}")
        elif (share := sizes[held][commonest] / count) > MAX_SHARE_OF_ONE_CLASS:
            texts.append(f"{share:.0%} of the {held} images are of one class")
    if untested := np.count_nonzero((sizes["training"] > 0) & (sizes["test"] == 0)):
        texts.append(f"the test split lacks {untested} of the {len(dataset.classes)} classes")
    if untrained := sizes["test"][sizes["training"] == 0].sum():
        texts.append(f"the training split lacks the classes of {counted(untrained, 'test image')}")
    return texts
