"""The flags that `quantize` and `evaluate` share."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from e2am.commands.flags import Parser
from e2am.common.errors import UserError


def count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"write a whole number above zero, not {text}")
    return int(text)


def parser(command: str, description: str | None) -> Parser:
    made = Parser(command, description)
    made.add_argument("checkpoint", metavar="CHECKPOINT", help="a file, or a run's folder")
    made.add_argument("--data", metavar="NAME", help="default: its own if known, else cifar10")
    made.add_argument("--data-root", metavar="DIR", help="a copy of the data that you have")
    made.add_argument("--data-repo", metavar="USER/NAME", help="a data set on the Hub")
    made.add_argument("--model", metavar="NAME", help="for a state_dict that e2am cannot place")
    made.add_argument(
        "--bias", choices=["adi", "accumulator"], help="the integer checkpoint's bias convention"
    )
    return made


@contextmanager
def chosen_data(args: argparse.Namespace, trained_on: str | None) -> Iterator[dict[str, Any]]:
    """The data set's default settings. Inside the block, errors name flags and not config keys."""
    from e2am.launch import compose

    try:
        name = args.data or (args.data_repo and "hub") or trained_on or "cifar10"
        yield compose.data_defaults(name) | {"root": args.data_root, "repo": args.data_repo}
    except UserError as error:
        text = str(error).replace("data.root=", "--data-root ").replace("data=", "--data ")
        text = text.replace("data.repo=", "--data-repo ").replace(" ,", ",")
        raise UserError(text) from None
