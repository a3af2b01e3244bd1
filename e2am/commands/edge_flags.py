"""The flags that `quantize` and `evaluate` share."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from e2am.commands.flags import Parser
from e2am.common.errors import UserError

if TYPE_CHECKING:
    from e2am.edge.checkpoint import Checkpoint

# Where a run's data came from, as against how it was read and split.
_SOURCE_KEYS = ("name", "repo", "subset", "revision")


def count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"write a whole number above zero, not {text}")
    return int(text)


def parser(command: str, description: str | None) -> Parser:
    made = Parser(command, description)
    made.add_argument("checkpoint", metavar="CHECKPOINT", help="a file, or a run's folder")
    made.add_argument("--data", metavar="NAME", help="default: its own if known, else cifar10")
    made.add_argument(
        "--data-root", metavar="DIR", help="your folder of images, or a copy of the data"
    )
    made.add_argument("--data-repo", metavar="USER/NAME", help="a data set on the Hub")
    made.add_argument("--model", metavar="NAME", help="for a state_dict that e2am cannot place")
    made.add_argument(
        "--bias", choices=["adi", "accumulator"], help="the integer checkpoint's bias convention"
    )
    return made


def _data_name(args: argparse.Namespace, saved: Checkpoint) -> str:
    if args.data or args.data_repo:
        return args.data or "hub"
    return "folder" if args.data_root and saved.dataset == "hub" else saved.dataset or "cifar10"


def _defaults(args: argparse.Namespace, saved: Checkpoint) -> dict[str, Any]:
    from e2am.overrides import compose

    name, recorded = (
        _data_name(args, saved),
        saved.record.config.get("data", {}) if saved.record else {},
    )
    repo = args.data_repo or (recorded.get("repo") if name == "hub" else None)
    defaults = compose.data_defaults(name)
    if (saved.dataset, name) == (
        "hub",
        "folder",
    ):  # A copy of its repository is read in the same way.
        defaults |= {key: value for key, value in recorded.items() if key not in _SOURCE_KEYS}
    return defaults | {"root": args.data_root, "repo": repo}


@contextmanager
def chosen_data(
    args: argparse.Namespace, saved: Checkpoint, needs_images: bool = True
) -> Iterator[dict[str, Any]]:
    """The data set's default settings. Inside the block, errors name flags and not config keys."""
    try:
        defaults = _defaults(args, saved)
        if needs_images and defaults["name"] == "folder" and not args.data_root:
            raise UserError(
                "add --data-root DIR, with the folder of images. Runs and models keep no paths."
            )
        if needs_images and defaults["name"] == "hub" and not defaults["repo"]:
            raise UserError("add --data-repo USER/NAME, with the data set on the Hub.")
        yield defaults
    except UserError as error:
        text = str(error).replace("data.root=", "--data-root ").replace("data=", "--data ")
        text = text.replace("data.repo=", "--data-repo ").replace(" ,", ",")
        raise UserError(text) from None
