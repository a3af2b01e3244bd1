"""How often the report is right about simulated studies: python experiments/benchmarks/verdicts.py

Each study has eight variants and three seeds. tests/support/drifting.py has the machine.
"""

import argparse
import importlib
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000, help="for each figure")
    studies = parser.parse_args().studies
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    drifting = importlib.import_module("tests.support.drifting")
    print("order | covers | covers, 5x noise | false | false, 5x noise | finds 5% | finds 40%")
    for order in drifting.ORDERS:
        equal, noisy = (drifting.rates(studies, order, noisier=times) for times in (1, 5))
        small, large = (drifting.rates(studies // 4, order, factor) for factor in (0.95, 0.6))
        shares = [equal["covered"], noisy["covered"], equal["false"], noisy["false"]]
        shares += [small["found"], large["found"]]
        print(order, *(f"{share:.1%}" for share in shares), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
