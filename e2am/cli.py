"""The `e2am` command. Each subcommand's module is imported only when it is called."""

import importlib
import sys

import e2am
from e2am import console
from e2am.errors import unknown

# Name: (the module whose main(argv) runs it, what it does)
COMMANDS = {
    "train": ("e2am.train", "train one variant, or sweep a study"),
    "plan": ("e2am.plan", "forecast the time, energy and CO2 of a run or a study"),
    "report": ("e2am.analysis.report", "say which savings are real, with tables and plots"),
    "audit": ("e2am.analysis.audit.command", "find the faults in anyone's ablation table"),
    "export": ("e2am.publish.export", "write or upload the runs as a Hugging Face dataset"),
    "quantize": ("e2am.edge.quantize", "make a MAX78000 integer checkpoint, or int8 ONNX"),
    "evaluate": ("e2am.edge.evaluate", "measure a model's accuracy, size, latency and energy"),
    "inspect": ("e2am.edge.inspect", "show a checkpoint's layers, and whether it fits a chip"),
}


def _dispatch(argv: list[str]) -> int | None:
    if argv[:1] == ["--version"]:
        print(f"e2am {e2am.__version__}")
    elif argv[:1] in ([], ["-h"], ["--help"]):
        print("usage: e2am COMMAND ...\n\nEnergy-aware training experiments.\n")
        for name, (_, purpose) in COMMANDS.items():
            print(f"  {name:<8} {purpose}")
        print("\n`e2am COMMAND --help` tells more.")
    elif argv[0] in COMMANDS:
        return importlib.import_module(COMMANDS[argv[0]][0]).main(argv[1:])
    else:
        raise unknown("command", argv[0], COMMANDS)
    return 0


def main() -> int:
    return console.guarded(lambda: _dispatch(sys.argv[1:]))
