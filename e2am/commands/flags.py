"""Command-line parsing whose errors are one plain message."""

import argparse
from typing import NoReturn

from e2am.common.errors import UserError


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"e2am {command}", description=description)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")
