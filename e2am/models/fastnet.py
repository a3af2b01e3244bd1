"""A small net for 32×32 images that learns in a few epochs.

Its ideas are from the CIFAR-10 speed records: David Page's "How to train your ResNet",
tysam-code's hlb-CIFAR10 and Keller Jordan's airbench.
"""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from e2am.models.torch_adapter import batch_norms

# Twice the 12 values of a 2×2 RGB patch: room for its whitening filters and their negatives.
STEM_WIDTH = 24


def _conv(inputs: int, outputs: int, pool: bool) -> list[nn.Module]:
    # Pooling comes before the norm and the activation, which then have a quarter of the work.
    return [
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        *([nn.MaxPool2d(2)] if pool else []),
        nn.BatchNorm2d(outputs, momentum=0.3),
        nn.GELU(),
    ]


class FastNet(nn.Module):
    def __init__(self, num_classes: int, widths: Sequence[int] = (32, 96, 128)) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(3, STEM_WIDTH, 2, bias=False), nn.GELU()]
        for inputs, outputs in pairwise([STEM_WIDTH, *widths]):
            layers += _conv(inputs, outputs, pool=True) + _conv(outputs, outputs, pool=False)
        self.features = nn.Sequential(*layers)
        self.head = nn.Linear(widths[-1], num_classes, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        # Scaled down, so that the head can share the convolutions' high learning rate.
        return self.head(self.features(images).amax((2, 3)) / 8)


def wide(num_classes: int, widths: Sequence[int] = (64, 192, 256)) -> FastNet:
    model = FastNet(num_classes, widths)
    # As in airbench. The next convolution can learn whatever scale a norm would have.
    for norm in batch_norms(model):
        norm.weight.requires_grad_(False)
    return model
