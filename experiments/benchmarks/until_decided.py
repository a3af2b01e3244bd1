"""How often studies that run until decided are right, and how many runs they take.

    python experiments/benchmarks/until_decided.py errors    # simulated: false verdicts, coverage
    python experiments/benchmarks/until_decided.py runs      # simulated: against fixed seeds
    python experiments/benchmarks/until_decided.py real      # a twin, 1.5% more work and 10% more

tests/support/deciding.py has the simulated machine.
"""

import argparse
import importlib
import shlex
import subprocess
import sys
from operator import methodcaller
from pathlib import Path
from typing import Any

LIMIT = 30
MIXED = (1, 1.015, 1.1)
# The variants' true costs; how much noisier the first is; and the row's share of the studies.
SCENARIOS = {
    "a twin": ((1,), 1, 0.3),
    "a twin that is 5 times noisier": ((1,), 5, 0.1),
    "a twin, 1.5% and 10%": (MIXED, 1, 0.2),
    "three twins": ((1, 1, 1), 1, 0.2),
    "three twins, one 5 times noisier": ((1, 1, 1), 5, 0.1),
    "seven twins": ((1,) * 7, 1, 0.05),
    "two twins and three at 2.01%": ((1, 1, 1.0201, 1.0201, 0.9799), 1, 0.05),
    "a twin, after a look without a plan": ((1,), 1, 0.1),
}


def after_a_plain_study(machine: Any) -> None:
    """As a user who follows the printed command only where three seeds cannot tell."""
    if any(pair.more_seeds for pair in machine.fixed(3).compared.values()):
        machine.quickly_until_decided(LIMIT)


def show(name: str, studies: int, rates: dict[str, float]) -> None:
    shares = (f"{key} {value:.2%}" for key, value in rates.items() if key != "runs")
    print(name, studies, *shares, f"runs {rates['runs']:.1f}", sep=" | ", flush=True)


def real(steps: int, results_dir: str) -> None:
    python = shlex.quote(sys.executable)
    # The speed of a loop of plain Python differs by several percent from process to process.
    work = "import hashlib; data = bytes(2**14); [hashlib.sha256(data) and 0 for _ in range({})]"
    commands = [f"{python} -S -c '{work.format(round(steps * f))}'" for f in (1, *MIXED)]
    names = [f"--name={name}" for name in ("baseline", "twin", "plus_1.5", "plus_10")]
    flags = ["--until-decided=50", f"--results-dir={results_dir}"]
    subprocess.run([sys.executable, "-m", "e2am", "compare", *commands, *names, *flags], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["errors", "runs", "real"])
    parser.add_argument("--studies", type=int, default=10_000, help="with a plan from the start")
    parser.add_argument("--rows", type=int, nargs="+", default=range(len(SCENARIOS)))
    parser.add_argument("--steps", type=int, default=200_000, help="of the real baseline")
    parser.add_argument("--results-dir", default="results/until_decided")
    args = parser.parse_args()
    if args.what == "real":
        return real(args.steps, args.results_dir)
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    rates = importlib.import_module("tests.support.deciding").rates
    until_decided = methodcaller("quickly_until_decided", LIMIT)
    if args.what == "runs":
        studies = args.studies // 25
        show("until decided", studies, rates(studies, until_decided, MIXED))
        for seeds in (3, 5, 8, 12):
            show(f"{seeds} seeds", studies, rates(studies, methodcaller("fixed", seeds), MIXED))
        return
    for row in args.rows:
        name, (factors, noisier, share) = list(SCENARIOS.items())[row]
        procedure = after_a_plain_study if "without a plan" in name else until_decided
        studies = round(share * args.studies)
        show(name, studies, rates(studies, procedure, factors, noisier, seed=row))


if __name__ == "__main__":
    main()
