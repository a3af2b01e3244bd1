"""A checkpoint's model, and the data that goes with it."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from e2am import models
from e2am.common import environment
from e2am.common.errors import UserError
from e2am.common.settings import check
from e2am.common.units import counted
from e2am.data import Dataset, DataSettings, naming
from e2am.data.batches import Batches
from e2am.edge.checkpoint import Checkpoint
from e2am.models.build import IMAGENET, TORCHVISION
from e2am.models.max78000 import networks
from e2am.models.max78000.arithmetic import BIT_WIDTHS, MAX_SHIFT, misfits
from e2am.models.max78000.layer import Layer
from e2am.models.max78000.networks import Network
from e2am.models.resnet import CifarResNet
from e2am.overrides import compose

log = logging.getLogger(__name__)

# Where a run's data came from, as against how it was read and split.
_SOURCE_KEYS = ("name", "repo", "subset", "revision")
# What a model needs of any data.
_INPUT_KEYS = ("image_size", "mean", "std")


class UntrustedModel(UserError):
    """A record names code that the user has not. `argument` is what would name it."""

    def __init__(self, name: str, argument: str) -> None:
        cause = f"this run's model is {name}, and e2am loads nothing that only a file names."
        super().__init__(f"{cause} If you trust it, add {argument}")
        self.name = name


def _load(model: nn.Module, saved: Checkpoint) -> None:
    # The vendor's later files state this, and it is always on.
    tensors = {k: v for k, v in saved.tensors.items() if not k.endswith(".clamp_activation")}
    if not hasattr(model, "model") and all(key.startswith("model.") for key in tensors):
        tensors = {key.removeprefix("model."): value for key, value in tensors.items()}  # Lightning
    if name := next((k for k, v in tensors.items() if not v.isfinite().all()), None):
        raise UserError(f"{saved.path}: {name} holds values that are not finite.")
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        reason = str(error).splitlines()[-1].strip()[:200]
        raise UserError(f"{saved.path} does not fit {type(model).__name__}: {reason}") from None
    model.eval()


def _fault(layer: Layer, kind: str) -> str | None:
    """What would make the layer's arithmetic other than the one that e2am knows."""
    fields = layer.fields
    if fields["weight_bits"] not in BIT_WIDTHS:
        return f"has {fields['weight_bits']:g}-bit weights, and not 1, 2, 4 or 8"
    if layer.bn is not None:
        return "is quantized, but its BatchNorm was never folded"
    if kind == "qat":
        if not fields["adjust_output_shift"]:
            return "has a frozen shift, while other layers' shifts still adjust"
        if layer.op.bias is not None and fields["bias_bits"] not in range(1, 17):
            return f"has {fields['bias_bits']:g}-bit biases"
        return None if 0 <= fields["shift_quantile"] <= 1 else "has a shift_quantile outside 0 to 1"
    if fields["output_shift"] not in range(-MAX_SHIFT, MAX_SHIFT + 1):
        return f"has a shift of {fields['output_shift']:g}, no whole number within ±{MAX_SHIFT}"
    if any((values != values.round()).any() for values in layer.op.parameters()):
        return "has a frozen shift, but values that are not whole numbers"
    if len(misfits(layer.op.weight, layer.bits)):
        return f"has weights beyond {layer.bits} bits"
    return None


def max78000(saved: Checkpoint) -> Network | None:
    network = networks.recognise(saved.tensors)
    if network is None:
        if saved.kind in ("qat", "integer"):
            raise UserError(
                f"{saved.path} has the MAX78000 layout, but not the layers of simplenet, nas or "
                "nas_large, so e2am cannot run it. `e2am inspect` still reads it."
            )
        return None
    _load(network, saved)
    for name, layer in network.layers().items() if saved.kind != "float" else ():
        if saved.kind == "integer" and f"{name}.output_shift" not in saved.tensors:
            raise UserError(f"{saved.path}: {name} has no output_shift, so its scale is unknown.")
        if fault := _fault(layer, saved.kind):
            raise UserError(f"{saved.path}: {name} {fault}.")
    return network


def _instructs_hydra(value: Any) -> bool:
    """By a key such as `_target_`, or by an interpolation, which can make one."""
    if isinstance(value, dict):
        return any(key.startswith("_") or _instructs_hydra(item) for key, item in value.items())
    return any(map(_instructs_hydra, value)) if isinstance(value, list) else "$" in str(value)


def _recorded_model(saved: Checkpoint, named: str | None) -> models.ModelSettings:
    settings = check(models.ModelSettings, saved.recorded("model"), "run.json's model.")
    # A record is data. What it says to import or fetch, only the user may ask for.
    outside = settings.factory or (":" in settings.name and settings.name)
    if outside and named != outside:
        raise UntrustedModel(outside, f"--model {outside}")
    settings.args = environment.unmasked(settings.args)
    if names := environment.variables_in(settings.args):
        raise UserError(
            f"set {' and '.join(names)} in the environment, as for this run's training."
        )
    if _instructs_hydra(settings.args):
        raise UserError("this run's model.args name code, and e2am runs none from a file.")
    # The start weights are about to be replaced, so nothing need be fetched or opened for them.
    fetching = ("pretrained", "checkpoint_path", "cache_dir", "weights")
    args = {key: value for key, value in settings.args.items() if not key.startswith(fetching)}
    if source := settings.args.get("pretrained_model_name_or_path"):  # Its layout comes from there.
        raise UserError(f"this run's model needs {source}. Load best.safetensors into it yourself.")
    if isinstance(overlay := settings.args.get("pretrained_cfg_overlay"), dict):
        args["pretrained_cfg_overlay"] = {k: overlay[k] for k in ("mean", "std") if k in overlay}
    return replace(settings, pretrained=False, args=args)


def model(
    saved: Checkpoint, named: str | None = None, classes: int = 10, size: int = 32
) -> nn.Module:
    """With its weights. `named`, `classes` and `size` serve for a file that does not tell."""
    built: nn.Module | None = max78000(saved)
    if built is not None:
        return built
    if saved.record:
        classes = saved.record.data.get("classes", classes)
        size = saved.recorded("data").get("image_size", size)
        built = models.build(_recorded_model(saved, named), classes, size)
    elif named:
        built = models.build(models.ModelSettings(named, False, {}), classes, size)
    elif "first_conv_bn.running_mean" in saved.tensors and "fc.bias" in saved.tensors:
        built = CifarResNet(saved.tensors["fc.bias"].numel())
    else:
        raise UserError(
            f"cannot tell which model {saved.path} is for. Name it with --model, "
            "or give the run's folder."
        )
    _load(built, saved)
    return built


def data_settings(
    saved: Checkpoint, name: str | None, root: str | None, repo: str | None
) -> DataSettings:
    """A run's data, split and normalisation; for other files, the data set's defaults."""
    recorded = saved.recorded("data")
    name = name or ("hub" if repo else "folder" if root and saved.dataset == "hub" else None)
    defaults = compose.data_defaults(name or saved.dataset or "cifar10")
    source = defaults["name"], repo or (recorded.get("repo") if defaults["name"] == "hub" else None)
    if source == (recorded.get("name"), recorded.get("repo")):
        kept = recorded
    elif (saved.dataset, name) == ("hub", "folder"):  # A copy of its repository is read alike.
        kept = {key: value for key, value in recorded.items() if key not in _SOURCE_KEYS}
    else:
        kept = {key: value for key, value in recorded.items() if key in _INPUT_KEYS}
    return check(DataSettings, defaults | kept | {"root": root, "repo": source[1]}, "data.")


def normalised_for(built: nn.Module, saved: Checkpoint, data: DataSettings) -> DataSettings:
    """With the mean and std that the model needs, if it does not take the data set's."""
    recorded = saved.recorded("model")
    pretrained = bool(recorded.get("pretrained"))
    needed: Any = models.normalisation(built, pretrained) or (data.mean, data.std)
    if pretrained and str(recorded.get("factory")).startswith(TORCHVISION):
        needed = IMAGENET
    return replace(data, mean=needed[0], std=needed[1])


def images(dataset: Dataset, settings: DataSettings, span: range, count: int) -> Any:
    """The images and labels of a split, `count` at a time, on the CPU."""
    return Batches(dataset, settings, 0, torch.device("cpu")).plain(span, count)


def in_models_classes(dataset: Dataset, saved: Checkpoint) -> Dataset:
    """Its test images, numbered as the model's outputs are. Classes are matched by name."""
    names, trained_on = saved.class_names, saved.data_fingerprint
    unnamed = not names or naming.are_numbers(names) or naming.are_numbers(dataset.classes)
    if not names or (unnamed and not set(names) & set(dataset.classes)):
        if trained_on and trained_on != dataset.fingerprint:
            log.warning(
                "these are other data, and classes are matched by their order, not by name."
            )
        return dataset
    places = {name: place for place, name in enumerate(names)}
    labels = np.array([places.get(name, -1) for name in dataset.classes])[dataset.labels]
    kept = np.flatnonzero(labels[dataset.test] >= 0) + dataset.test.start
    if not len(kept):
        raise UserError(
            f"the model knows {', '.join(names[:5])}, and none of the classes of {dataset.name}, "
            f"such as {', '.join(dataset.classes[:5])}. Choose its data with --data."
        )
    if len(kept) < len(dataset.test):
        unknown = ", ".join([name for name in dataset.classes if name not in places][:5])
        left_out = counted(len(dataset.test) - len(kept), "test image")
        log.warning("leaving out %s of classes that the model lacks: %s.", left_out, unknown)
    order = np.concatenate([np.arange(dataset.test.start), kept])
    return replace(
        dataset,
        classes=names,
        rows=dataset.rows[order],
        labels=labels[order],
        test=range(dataset.test.start, len(order)),
        known_digests=None,
    )


def check_classes(logits: Tensor, dataset: Dataset) -> None:
    if logits.shape[1:] != (len(dataset.classes),):
        raise UserError(
            f"the model gives {' × '.join(map(str, logits.shape[1:]))} scores an image, but "
            f"{dataset.name} has {len(dataset.classes)} classes. Choose its data with --data."
        )
