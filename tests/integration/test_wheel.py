import subprocess
import sys
import zipfile

import pytest

from tests.support.processes import e2am, python
from tests.support.runs import ROOT, rows, small


@pytest.mark.slow
def test_the_wheel_runs_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = set(wheel.namelist())
    assert {path.relative_to(ROOT).as_posix() for path in ROOT.glob("e2am/**/*.py")} <= packed
    assert "e2am/py.typed" in packed
    env = {"PYTHONPATH": str(tmp_path / "site")}
    where = python("-c", "from e2am.overrides import compose; print(compose.CONF_DIR)", env=env)
    assert where.stdout.startswith(str(tmp_path / "site"))
    result = e2am("train", *small("+experiment=cumulative", "+variant=C1_cache", "seed=0"), env=env)
    assert result.returncode == 0, result.stderr
    assert [row["variant_name"] for row in rows()] == ["C1_cache"]
