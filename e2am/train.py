"""`python -m e2am.train`, which is `e2am train`."""

import sys

from e2am.commands import train
from e2am.common import console


def main(argv: list[str] | None = None) -> int:
    return console.guarded(lambda: train.main(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
