"""The MAX78000's networks for 32×32 images, as Analog Devices published them."""

from collections.abc import Mapping

from torch import Tensor, nn

from e2am.models.max78000.arithmetic import packed_bytes, to_grid
from e2am.models.max78000.layer import Layer

# Written channels/kernel. P is a 2×2 max-pool before the convolution.
_SIMPLE = "16/3 20/3 20/3 20/3 P20/3 20/3 44/3 P48/3 48/3 P96/3 P512/1 128/1 P128/3"
_NAS = "64/3 32/1 64/3 P32/3 64/1 P128/3 128/1 P64/3 128/3 P128/1"
_NAS_LARGE = "128/3 128/1 256/3 P128/3 128/1 P64/3 256/1 P128/3 64/3 P128/1"
_NAS_NAMES = ["1_1", "1_2", "1_3", "2_1", "2_2", "3_1", "3_2", "4_1", "4_2", "5_1"]


class Network(nn.Module):
    # With these, an image runs from -1 to 1, which the chip takes as -128 to 127.
    pixel_mean_std = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
    # The vendor's name for the network, and the published bits of each layer.
    arch: str
    mixed_bits: tuple[int, ...]

    def __init__(self, names: list[str], plan: str) -> None:
        super().__init__()
        inputs = 3
        for name, entry in zip(names, plan.split(), strict=True):
            outputs, kernel = map(int, entry.lstrip("P").split("/"))
            conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
            self.add_module(f"conv{name}", Layer(conv, pool=entry[0] == "P"))
            inputs = outputs

    def layers(self) -> dict[str, Layer]:
        return {name: layer for name, layer in self.named_children() if isinstance(layer, Layer)}

    def packed_bytes(self) -> int:
        return sum(
            packed_bytes(op.weight.numel(), 0 if op.bias is None else len(op.bias), bits)
            for op, bits in ((layer.op, layer.bits) for layer in self.layers().values())
        )

    def forward(self, images: Tensor) -> Tensor:
        x = to_grid(images, 8)
        for layer in self.children():
            x = layer(x)
        return x.flatten(1)


class SimpleNet(Network):
    arch = "ai85simplenet"
    mixed_bits = (8, 4, *[2] * 8, 4, 4, 4, 4)

    def __init__(self, num_classes: int) -> None:
        super().__init__([str(number) for number in range(1, 14)], _SIMPLE)
        self.conv14 = Layer(nn.Conv2d(128, num_classes, 1), wide=True)


class Nas(Network):
    arch = "ai85nascifarnet"
    mixed_bits = (8, *[2] * 9, 8)
    plan = _NAS

    def __init__(self, num_classes: int) -> None:
        super().__init__(_NAS_NAMES, self.plan)
        self.fc = Layer(nn.Linear(128 * 2 * 2, num_classes), wide=True)


class NasLarge(Nas):
    plan = _NAS_LARGE


def recognise(tensors: Mapping[str, Tensor]) -> Network | None:
    """The network with these layer names and shapes, untrained. A file's `arch` is unreliable."""
    shapes = {key: value.shape for key, value in tensors.items() if key.endswith(".op.weight")}
    last = shapes.get("fc.op.weight") or shapes.get("conv14.op.weight")
    if not last or last[1:2] not in ((128,), (512,)) or not last[0]:
        return None
    for kind in (SimpleNet, Nas, NasLarge):
        network = kind(last[0])
        if shapes == {f"{n}.op.weight": m.op.weight.shape for n, m in network.layers().items()}:
            return network
    return None
