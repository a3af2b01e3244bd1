"""A model from its settings."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.jit import ScriptModule

from e2am.common import usercode
from e2am.common.errors import UserError, first_line, unknown
from e2am.common.settings import Settings

MeanStd = tuple[Sequence[float], Sequence[float]]
# The models that timm does not have.
BUILT_IN = {
    "fastnet": "e2am.models.fastnet.FastNet",
    "fastnet_wide": "e2am.models.fastnet.wide",
    "simplenet": "e2am.models.max78000.networks.SimpleNet",
    "nas": "e2am.models.max78000.networks.Nas",
    "nas_large": "e2am.models.max78000.networks.NasLarge",
    "cifar_resnet": "e2am.models.resnet.CifarResNet",
}
TORCHVISION = "torchvision.models."
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass
class ModelSettings(Settings):
    name: str
    pretrained: bool
    args: dict[str, Any]
    factory: str | None = None
    source_hash: str | None = None


def gather_factory(values: Any) -> Any:
    """Hydra's `_target_` and the keys beside it, as the settings' `factory` and `args`."""
    if not isinstance(values, dict) or "_target_" not in values:
        return values
    import timm  # Late, since a report imports techniques, and so this package.

    args = dict(values)
    target_weights = str(args["_target_"]).startswith(TORCHVISION) and args.get("weights")
    target, name = str(args.pop("_target_")), args.pop("name", None)
    return {
        # A timm name can only be left over from the default preset, and would mislabel the row.
        "name": target if name in (None, *BUILT_IN) or timm.is_model(str(name)) else name,
        "pretrained": args.pop("pretrained", False) or bool(target_weights),
        "args": {**args.pop("args", {}), **args},
        "factory": target,
        "source_hash": usercode.fingerprint(target),
    }


def _arguments(settings: ModelSettings, target: str, offered: dict[str, Any]) -> dict[str, Any]:
    """Those of `offered` that the factory takes, under its library's names."""
    if target.startswith("transformers.") and target.endswith(".from_pretrained"):
        return {"num_labels": offered["num_classes"], "ignore_mismatched_sizes": True}
    if target.startswith(TORCHVISION) and settings.pretrained:
        return {"weights": "DEFAULT"}  # It then refuses any other number of classes.
    try:
        wanted = inspect.signature(usercode.find(target)).parameters
    except ValueError:  # A built-in.
        wanted = inspect.Signature().parameters
    if settings.pretrained and "pretrained" not in wanted:
        raise UserError(f"model.pretrained=true, but {target} takes no `pretrained`.")
    args = {key: value for key, value in offered.items() if key in wanted}
    # torchvision's builders, among others, take these through **kwargs.
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
        args["num_classes"] = offered["num_classes"]
    if target.startswith(f"{TORCHVISION}vit_"):
        args["image_size"] = offered["image_size"]
    return args


def _from_factory(settings: ModelSettings, target: str, offered: dict[str, Any]) -> nn.Module:
    from hydra.utils import instantiate

    args = _arguments(settings, target, offered)
    try:
        model = instantiate({"_target_": target, **args, **settings.args}, _convert_="all")
    except Exception as error:
        raise UserError(f"{target} failed: {first_line(error.__cause__ or error)}") from None
    if not isinstance(model, nn.Module):
        raise UserError(f"{target} should return a torch module, not a {type(model).__name__}.")
    if "weights" in args:
        _replace_head(model, offered["num_classes"])
    return model


def _replace_head(model: Any, classes: int) -> None:
    layers = [(n, m) for n, m in model.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    name, head = layers[-1]
    inputs = head.weight.shape[1]
    new = (
        nn.Linear(inputs, classes) if isinstance(head, nn.Linear) else nn.Conv2d(inputs, classes, 1)
    )
    model.set_submodule(name, new)
    model.pixel_mean_std = IMAGENET


def _logits(_model: nn.Module, _inputs: Any, output: Any) -> Any:
    """Out of what transformers' models return, or GoogLeNet with its auxiliary heads."""
    if isinstance(output, dict):
        return output.get("logits", output)
    return output[0] if isinstance(output, tuple | list) and output else output


def build(settings: ModelSettings, num_classes: int, image_size: int) -> nn.Module:
    """The stock model, on the CPU, with weights drawn from torch's global generator."""
    if settings.factory:
        offered = {"num_classes": num_classes, "image_size": image_size}
        offered["pretrained"] = settings.pretrained
        model = _from_factory(settings, settings.factory, offered)
        if not isinstance(model, ScriptModule):  # Those take no hooks.
            model.register_forward_hook(_logits)
        return model
    name = settings.name
    if name in BUILT_IN:
        return _from_factory(settings, BUILT_IN[name], {"num_classes": num_classes})
    import timm

    in_registry = ":" not in name  # Not hf-hub:... or local-dir:...
    if in_registry and "/" in name:
        raise UserError(
            f"for a timm model on the Hub, write model.name=hf-hub:{name}. For transformers, "
            "+model._target_=transformers.AutoModelForImageClassification.from_pretrained "
            f"+model.pretrained_model_name_or_path={name}"
        )
    if in_registry and not timm.is_model(name):
        raise unknown("model", name, [*timm.list_models(), *BUILT_IN])
    if in_registry and "." in name and name not in timm.list_pretrained():
        raise unknown("model", name, timm.list_pretrained())
    args = {"pretrained": settings.pretrained, "num_classes": num_classes, **settings.args}
    config = timm.models.get_pretrained_cfg(name) if in_registry else None
    if config is not None and config.fixed_input_size:
        args.setdefault("img_size", image_size)
    try:
        return timm.create_model(name, **args)
    except Exception as error:
        if not in_registry and isinstance(error, KeyError):
            raise UserError(f"{name} is not a timm model: its config.json lacks {error}.") from None
        with_weights = " with pretrained weights" if settings.pretrained else ""
        raise UserError(f"cannot build {name}{with_weights}: {first_line(error)}") from None


def normalisation(model: nn.Module, pretrained: bool) -> MeanStd | None:
    """The mean and std that the model needs of its pixels, in place of the data set's."""
    if pretrained and (timm_config := getattr(model, "pretrained_cfg", None)):
        return timm_config["mean"], timm_config["std"]
    return getattr(model, "pixel_mean_std", None)
