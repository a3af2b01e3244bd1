"""The `e2am` command. Each subcommand's module is imported only when it is called."""

import importlib
import sys

from e2am.common import VERSION, console
from e2am.common.errors import unknown

# Each is a module of `commands`, with a main(argv).
COMMANDS = {
    "train": "train one variant, or sweep a study",
    "compare": "say whether one command costs less than another, in any language",
    "doctor": "check this machine's device and energy meters",
    "plan": "forecast the time, energy and CO2 of a run or a study",
    "profile": "show where a step's energy goes, and measure what would cut it",
    "runs": "list the runs, or show one with the command that repeats it",
    "report": "say which savings are real, with tables and plots",
    "audit": "find the faults in anyone's ablation table",
    "export": "write or upload the runs as a Hugging Face dataset",
    "predict": "classify images with a run's weights",
    "quantize": "make a MAX78000 integer checkpoint, int8 ONNX, or Caffe files for NVDLA",
    "evaluate": "measure a model's accuracy, size, latency and energy",
    "inspect": "show a checkpoint's layers, and whether it fits a chip",
}


def _dispatch(argv: list[str]) -> int | None:
    if argv[:1] == ["--version"]:
        print(f"e2am {VERSION}")
    elif argv[:1] in ([], ["-h"], ["--help"]):
        print("usage: e2am COMMAND ...\n\nEnergy-aware training experiments.\n")
        for name, purpose in COMMANDS.items():
            print(f"  {name:<8} {purpose}")
        print("\n`e2am COMMAND --help` tells more.")
    elif argv[0] in COMMANDS:
        return importlib.import_module(f"e2am.commands.{argv[0]}").main(argv[1:])
    else:
        raise unknown("command", argv[0], COMMANDS)
    return 0


def main() -> int:
    return console.guarded(lambda: _dispatch(sys.argv[1:]))
