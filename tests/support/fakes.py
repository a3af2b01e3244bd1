"""Builds the fake NVIDIA libraries. `python -m tests.support.fakes CARD COMMAND...` runs a command
in which every Python process has that pretend card."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CAPABILITIES = {"T4": (7, 5), "H100": (9, 0)}


def build(folder, lacking=()):
    """The environment in which the real bindings load the fake NVML, without these functions."""
    Path(folder).mkdir(exist_ok=True)
    renamed = [f"-D{function}=no_{function}" for function in lacking]
    for library, source in (("libnvidia-ml.so.1", "fake_nvml.c"), ("libcuda.so.1", "fake_cuda.c")):
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{library}", "-o", Path(folder, library)]
        subprocess.run(["gcc", *flags, *renamed, HERE / source], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


def with_pretend_card(environment, card):
    paths = [HERE / "pretend_site", HERE.parents[1], os.environ.get("PYTHONPATH")]
    return environment | {
        "LD_PRELOAD": str(Path(environment["LD_LIBRARY_PATH"], "libcuda.so.1")),
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "PRETEND_CARD": card,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as libraries:
        variables = with_pretend_card(build(libraries), sys.argv[1])
        sys.exit(subprocess.run(sys.argv[2:], env=os.environ | variables).returncode)
