"""The flags that `quantize` and `evaluate` share."""

import argparse

from e2am.flags import Parser


def count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"write a whole number above zero, not {text}")
    return int(text)


def parser(command: str, description: str | None) -> Parser:
    made = Parser(command, description)
    made.add_argument("checkpoint", metavar="CHECKPOINT", help="a file, or a run's folder")
    made.add_argument("--data", metavar="NAME", help="default: its own if known, else cifar10")
    made.add_argument("--data-root", metavar="DIR", help="a copy of the data that you have")
    made.add_argument("--model", metavar="NAME", help="for a state_dict that e2am cannot place")
    made.add_argument(
        "--bias", choices=["adi", "accumulator"], help="the integer checkpoint's bias convention"
    )
    return made
