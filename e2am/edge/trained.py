"""A run's model, ready for new images."""

import logging
from collections.abc import Iterable
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from e2am.common.errors import UserError
from e2am.common.paths import expand
from e2am.common.settings import check
from e2am.data import DataSettings, decode, standard
from e2am.edge import checkpoint, restore
from e2am.results.record import Kind

log = logging.getLogger(__name__)

Picture = Image.Image | str | Path
_BATCH = 32


class TrainedModel(nn.Module):
    """Called on a batch of preprocessed images, it gives logits in the order of `class_names`."""

    def __init__(self, model: nn.Module, class_names: list[str], data: DataSettings) -> None:
        super().__init__()
        self.model, self.class_names, self.image_size = model, class_names, data.image_size
        self.mean, self.std = tuple(data.mean), tuple(data.std)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)

    def preprocess(self, image: Picture) -> Tensor:
        """As the run prepared its test images: (3, size, size), on the CPU."""
        try:
            if isinstance(image, Image.Image):
                pixels = decode.to_array(image.copy(), self.image_size)
            else:
                with decode.open_image(str(expand(image))) as opened:
                    pixels = decode.to_array(opened, self.image_size)
        except Exception as error:  # Pillow's decoders raise nearly every type.
            raise decode.Unreadable(image, error) from None
        mean, std = 255 * torch.tensor(self.mean), 255 * torch.tensor(self.std)
        return ((torch.tensor(pixels) - mean) / std).permute(2, 0, 1).contiguous()

    @torch.no_grad()
    def predict(self, images: Picture | Iterable[Picture]) -> list[dict[str, float]]:
        """For each image, the classes' probabilities, the likeliest first."""
        pictures = [images] if isinstance(images, Image.Image | str | Path) else list(images)
        device, answers = next(self.parameters()).device, []
        for start in range(0, len(pictures), _BATCH):
            batch = torch.stack([self.preprocess(image) for image in pictures[start:][:_BATCH]])
            for row in self(batch.to(device)).float().softmax(1).tolist():
                pairs = zip(self.class_names, row, strict=True)
                answers.append(dict(sorted(pairs, key=lambda pair: -pair[1])))
        return answers


def load(run_dir: str | Path, trusted: str | None = None) -> TrainedModel:
    saved = checkpoint.read(str(run_dir))
    if not (saved.record and saved.record.kind is Kind.TRAINER):
        raise UserError(f"{run_dir} is not the folder of a run that e2am trained.")
    model = restore.model(saved, trusted)
    data = check(DataSettings, saved.record.config["data"] | {"root": None}, "run.json's data.")
    names = saved.class_names or [str(number) for number in range(saved.record.data["classes"])]
    if not saved.class_names and data.name == "cifar10":
        names = list(standard.CIFAR10_CLASSES)
    elif not saved.class_names and data.name != "digits":
        log.warning("this run kept no class names, so its classes are numbered in sorted order.")
    return TrainedModel(model, names, restore.normalised_for(model, saved, data))
