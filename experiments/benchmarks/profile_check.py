"""Whether `e2am profile` is right: its stages, costs planted for it to find, and its advice.

    python experiments/benchmarks/profile_check.py planted
    python experiments/benchmarks/profile_check.py advice [--only NAME] [data.root=CIFAR10]

Run it in a clone. `advice` trains each set-up with and without the advised overrides, in turns.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from e2am.analysis.judged_energy import judged_energy  # noqa: E402
from e2am.energy.readers.cpu import watts_per_thread  # noqa: E402
from e2am.results.store import load  # noqa: E402
from tests.support import planted  # noqa: E402

SET_UPS = {
    "default": ["data.train_limit=1280", "data.test_limit=256", "train.epochs=2"],
    "small": ["data=digits", "model.name=test_convnext", "train.epochs=15"],
    "slow_loader": ["data=digits", "train.epochs=8", *planted.model(image_sec=0.0005, width=256)],
    "workers": [
        *("data=digits", "model.name=test_resnet", "train.epochs=10", "data.workers=2"),
        "techniques.grad_accum.enabled=true",
    ],
    "green": [
        *("+variant=green", "model=fastnet", "train.epochs=3", "train.batch_size=64"),
        *("data.train_limit=2048", "data.test_limit=256"),
    ],
}
# Seconds in each step of 128 images.
LOADER, FORWARD, BACKWARD, TECHNIQUE = 0.128, 0.040, 0.060, 0.080


def e2am(*arguments):
    command = [sys.executable, "-m", "e2am", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout


def profile(minutes, folder, *overrides):
    found = json.loads(
        e2am("profile", "--json", "--minutes", minutes, f"results_dir={folder}", *overrides)
    )
    print(f"The stages add up to {sum(stage['share'] for stage in found['stages']):.1%}.")
    return found


def check_planted(folder, minutes, overrides):
    """Where energy is estimated from CPU time, a busy loop's joules are known."""
    common = ["data=digits", "train.epochs=1", *overrides]
    costs = {"image_sec": LOADER / 128, "forward_sec": FORWARD, "backward_sec": BACKWARD}
    plain = profile(minutes, folder, *common, *planted.model(), *planted.technique())
    dear = profile(
        minutes, folder, *common, *planted.model(**costs), *planted.technique(seconds=TECHNIQUE)
    )
    sizes = {"data": LOADER, "forward": FORWARD, "backward": BACKWARD, "slow": TECHNIQUE}
    key, scale = ("energy_j", watts_per_thread()) if dear["estimated"] else ("time_sec", 1)
    for name, seconds in (sizes | {"dear": FORWARD + BACKWARD}).items():
        before, after = (
            next(part[key] for part in each["stages"] + each["layers"] if part["name"] == name)
            for each in (plain, dear)
        )
        print(f"{name}: found {(after - before) / (seconds * scale):.1%} of what was planted")


def check_advice(folder, minutes, overrides, seeds):
    found = profile(minutes, folder, *overrides)
    advices = [found[key] for key in ("advice", "advice_changing_training")]
    advices = [advice for advice in advices if advice and advice["overrides"]]
    arms = [[], *(advice["overrides"] for advice in advices)]
    # Sweeps put other batch sizes in other groups, and `compare` lets any commands take turns.
    train = f"{sys.executable} -m e2am train seed={{seed}}"
    commands = [
        " ".join([train, f"results_dir={folder}/{number}", *overrides, *arm])
        for number, arm in enumerate(arms)
    ]
    if advices:
        e2am("compare", *commands, "--seeds", seeds, "--results-dir", f"{folder}/turns")
    else:
        print("No advice.")
    for number, advice in enumerate(advices, 1):
        baseline, advised = (
            geometric_mean(map(judged_energy, load([f"{folder}/{n}"])[0])) for n in (0, number)
        )
        promised = "{change:+.1%} [{low:+.1%}, {high:+.1%}]".format(**advice)
        print(
            f"{' '.join(advice['overrides'])}: promised {promised}, "
            f"real {advised / baseline - 1:+.1%}. The baseline took {baseline:.0f} J, "
            f"of a forecast {found['run']['energy_j']:.0f} J.",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["planted", "advice"])
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--only", action="append", choices=SET_UPS)
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.check == "planted":
            return check_planted(folder, args.minutes, args.overrides)
        for name in args.only or SET_UPS:
            print(f"== {name}", flush=True)
            settings = SET_UPS[name]
            given = [t for t in args.overrides if "data=digits" not in settings or "root" not in t]
            check_advice(f"{folder}/{name}", args.minutes, [*settings, *given], args.seeds)


if __name__ == "__main__":
    main()
