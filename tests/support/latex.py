"""Skips a test that compiles the report's tables where they cannot be compiled."""

import shutil
import subprocess

import pytest

# A basic TeX installation has pdflatex, but not all of these.
PACKAGES = ("booktabs", "adjustbox", "rotating")


def _can_compile():
    if not (shutil.which("pdflatex") and shutil.which("kpsewhich")):
        return False
    command = ["kpsewhich", *(f"{name}.sty" for name in PACKAGES)]
    return subprocess.run(command, capture_output=True).returncode == 0


needs_latex = pytest.mark.skipif(
    not _can_compile(), reason=f"needs pdflatex with {', '.join(PACKAGES)}"
)
