"""The flags that `quantize` and `evaluate` share."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from e2am.commands.flags import Parser
from e2am.common.errors import UserError

if TYPE_CHECKING:
    from e2am.data import DataSettings
    from e2am.edge.checkpoint import Checkpoint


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


@contextmanager
def chosen_data(
    args: argparse.Namespace, saved: Checkpoint, needs_images: bool = True
) -> Iterator[DataSettings]:
    """Inside the block, errors name flags and not config keys."""
    from e2am.edge import restore

    try:
        data = restore.data_settings(saved, args.data, args.data_root, args.data_repo)
        if needs_images and data.name == "folder" and not data.root:
            raise UserError(
                "add --data-root DIR, with the folder of images. Runs and models keep no paths."
            )
        if needs_images and data.name == "hub" and not data.repo:
            raise UserError("add --data-repo USER/NAME, with the data set on the Hub.")
        yield data
    except UserError as error:
        text = str(error).replace("data.root=", "--data-root ").replace("data=", "--data ")
        text = text.replace("data.repo=", "--data-repo ").replace(" ,", ",")
        raise UserError(text) from None
