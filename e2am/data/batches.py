"""Ordered, augmented and normalised batches, made on the device."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from e2am.data.dataset import Dataset
from e2am.data.feeds import DecodingFeed, Feed
from e2am.data.source import Border, DataSettings

Batch = tuple[Tensor, Tensor]
# The label that cross-entropy ignores.
FILLER = -100


def crop_and_flip(
    pixels: Tensor, offsets: Tensor, flips: Tensor, padding: int, border: Border = "black"
) -> Tensor:
    """Each image shifted within a border by its (row, column) offset, and maybe mirrored."""
    batch, size = pixels.shape[:2]
    mode = "reflect" if border == "reflect" else "constant"
    padded = F.pad(pixels, (0, 0, padding, padding, padding, padding), mode)
    steps = torch.arange(size, device=pixels.device)
    rows = offsets[:, :1] + steps
    columns = offsets[:, 1:] + torch.where(flips[:, None], size - 1 - steps, steps)
    images = torch.arange(batch, device=pixels.device)
    return padded[images[:, None, None], rows[:, :, None], columns[:, None, :]]


class Batches:
    """An epoch's order and augmentation depend on the seed and the epoch alone.

    So every variant and batch size sees the same images, and a run can resume mid-epoch.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: DataSettings,
        seed: int,
        device: torch.device,
        normalisation: tuple[Sequence[float], Sequence[float]] | None = None,
        memory_format: torch.memory_format = torch.contiguous_format,
    ) -> None:
        self.dataset, self.settings, self.seed, self.device = dataset, settings, seed, device
        self.feed: Feed = DecodingFeed(dataset, device, workers=0)
        self.flips_by_image: Callable[[int], np.ndarray] | None = None
        # Takes and gives a training batch's pixels, after the crop and the flip.
        self.augment: Callable[[Tensor], Tensor] = lambda pixels: pixels
        self._labels = torch.from_numpy(dataset.labels)
        mean, std = normalisation or (settings.mean, settings.std)
        self._mean = 255 * torch.tensor(mean, device=device)
        self._std = 255 * torch.tensor(std, device=device)
        self._memory_format = memory_format

    def draw(self, epoch: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The epoch's order, and the crop offset and flip at each place in it."""
        count, padding = len(self.dataset.train), self.settings.crop_padding
        random = np.random.RandomState([self.seed >> 32, self.seed & 0xFFFFFFFF, epoch])
        order = random.permutation(count)
        offsets = random.randint(2 * padding + 1, size=(count, 2))
        if self.flips_by_image:
            return order, offsets, self.flips_by_image(epoch)[order]
        return order, offsets, (random.random(count) < 0.5) & self.settings.flip

    def training(
        self, epoch: int, batch_size: int, skip_images: int = 0, rank: int = 0, ranks: int = 1
    ) -> Iterator[Batch]:
        """Of each batch, every `ranks`-th image from `rank` on."""
        if skip_images >= len(self.dataset.train):
            return
        order, offsets, flips = map(torch.from_numpy, self.draw(epoch))
        labels = self._labels[order]
        shares = [b[rank::ranks] for b in torch.arange(skip_images, len(order)).split(batch_size)]
        if not len(shares[-1]):
            # The last batch has no image left for this rank, which must still take the step.
            shares[-1], labels[-1] = torch.tensor([len(order) - 1]), FILLER
        places, size = torch.cat(shares), len(shares[0])
        # One copy an epoch, since a copy from unpinned memory makes the host wait.
        columns = [t[places].to(self.device).split(size) for t in (labels, offsets, flips)]
        padding, border = self.settings.crop_padding, self.settings.crop_border
        for pixels, label, offset, flip in zip(
            self.feed(order[places], size), *columns, strict=True
        ):
            cropped = crop_and_flip(pixels, offset, flip, padding, border)
            yield self._normalise(self.augment(cropped)), label

    def plain(self, span: range, batch_size: int) -> Iterator[Batch]:
        """The images of one split, in order, without augmentation."""
        order = torch.arange(span.start, span.stop, span.step)
        all_labels = self._labels[order].to(self.device).split(batch_size)
        for pixels, labels in zip(self.feed(order, batch_size), all_labels, strict=True):
            yield self._normalise(pixels), labels

    def _normalise(self, pixels: Tensor) -> Tensor:
        images = ((pixels - self._mean) / self._std).permute(0, 3, 1, 2)
        return images.contiguous(memory_format=self._memory_format)
