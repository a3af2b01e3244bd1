"""The command line, in real processes."""

import os
import re

import pytest

from e2am.cli import COMMANDS
from tests.support.processes import e2am, python
from tests.support.runs import rows, small

NO_NETWORK = """
import runpy, sys
def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "socket.gethostbyname"):
        print("NETWORK", event, args, file=sys.stderr)
        raise OSError("no network in this test")
sys.addaudithook(watch)
runpy.run_module("e2am.train", run_name="__main__")
"""


def test_a_run_is_quiet_offline_and_deaf_to_codecarbons_settings(tmp_path):
    (tmp_path / ".codecarbon.config").write_text(
        "[codecarbon]\nsave_to_api=true\nsave_to_file=true\npue=3\nforce_cpu_power=9000\n"
        "api_endpoint=http://127.0.0.1:9\nemissions_endpoint=http://127.0.0.1:9\n"
        "output_dir=/missing\nlog_level=debug\n"
    )
    folder = "mes résultats (1), bis"
    result = python("-c", NO_NETWORK, *small("+variant=C1_cache", f"results_dir={folder}"))
    assert result.returncode == 0, result.stderr
    first, *progress = result.stderr.splitlines()
    assert re.search(r"C1_cache.*cpu.*fast engine.*energy cpu:\w+.*on: cache", first)
    assert [line[:9] for line in progress if line[7:8] != "."] == ["epoch 1/2", "epoch 2/2"]
    assert re.search(r"loss .* val .*% .* J .* left", progress[0])
    assert os.path.join(folder, "results.csv") in result.stdout  # noqa: PTH118
    (row,) = rows(folder)
    assert float(row["total_energy_j"]) / float(row["total_time_sec"]) < 1000
    assert {path.name for path in tmp_path.iterdir()} == {folder, ".codecarbon.config"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trian"], "Did you mean train"),
        (["train", "+variant=C9"], "unknown variant"),
        (["train", "variant=C1_cache"], r"\+variant"),
        (["train", "+data=digits"], "chosen twice"),
        (["train", "epochs=3"], r"Did you mean train\.epochs"),
        (["train", "trian.lr=3"], r"Did you mean train\.lr"),
        (["train", "-m", "+variant=glob(Z*)"], "matches nothing"),
        (["train", "+variant=C1_cache", "variant.techniques=[l1]"], "techniques.NAME"),
        (["train", "seed=[1"], "quotes"),
        (["train", "train.lr=${nothing}"], "nothing"),
        (["train", "train.batch_size=0"], r"train\.batch_size=0"),
    ],
)
def test_a_mistake_gives_one_line(words, message):
    result = e2am(*words)
    assert result.returncode == 2
    assert re.fullmatch(f"error: .*{message}.*\n", result.stderr)
    assert (result.stdout, rows()) == ("", [])


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_needs_no_torch(command):
    result = python("-X", "importtime", "-m", "e2am", *command.split(), "--help")
    assert result.returncode == 0 and "usage:" in result.stdout
    assert not re.search(r"\| +torch$", result.stderr, re.MULTILINE)
