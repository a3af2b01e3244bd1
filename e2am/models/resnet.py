"""A small CIFAR ResNet (He et al., 2016), of the shape that people compile for NVDLA."""

from collections import OrderedDict

from torch import Tensor, nn

# Each group's width and blocks.
_GROUPS = ((16, 3), (32, 3), (64, 2))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv0 = nn.Conv2d(inputs, outputs, 3, stride, 1)
        self.conv0_bn = nn.BatchNorm2d(outputs)
        self.conv1 = nn.Conv2d(outputs, outputs, 3, 1, 1)
        self.conv1_bn = nn.BatchNorm2d(outputs)
        self.proj = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.proj_bn = nn.BatchNorm2d(outputs) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        change = self.conv1_bn(self.conv1(self.conv0_bn(self.conv0(x)).relu()))
        return (self.proj_bn(self.proj(x)) + change).relu()


class CifarResNet(nn.Sequential):
    def __init__(self, num_classes: int) -> None:
        inputs = _GROUPS[0][0]
        layers: dict[str, nn.Module] = {
            "first_conv": nn.Conv2d(3, inputs, 3, 1, 1),
            "first_conv_bn": nn.BatchNorm2d(inputs),
            "first_conv_relu": nn.ReLU(),
        }
        for group, (width, blocks) in enumerate(_GROUPS):
            for block in range(blocks):
                layers[f"group{group}_block{block}"], inputs = Block(inputs, width), width
        layers["global_avg_pool"], layers["flatten"] = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        super().__init__(OrderedDict(layers, fc=nn.Linear(inputs, num_classes)))
