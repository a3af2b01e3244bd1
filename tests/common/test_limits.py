import pytest
import torch

from e2am.common import limits
from tests.support.runs import on, rows, train

V2 = {"memory.max": "1000", "memory.current": "700", "memory.stat": "anon 500\ninactive_file 200\n"}
V1 = {"memory.limit_in_bytes": "1000", "memory.usage_in_bytes": "500", "memory.stat": "rss 500\n"}


@pytest.mark.parametrize(
    ("own", "folder", "files"),
    [("0::/", "", V2), ("0::/job/step", "job", V2), ("2:cpu:/x\n1:memory:/job", "memory/job", V1)],
)
def test_the_limit_of_any_enclosing_control_group_counts(tmp_path, monkeypatch, own, folder, files):
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    for name, text in {**files, tmp_path / "own": own}.items():
        (tmp_path / folder / name).write_text(text)
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "PROCESS_CGROUPS", tmp_path / "own")
    assert limits.available_bytes() == 500
    (tmp_path / folder / next(iter(files))).write_text("max")
    assert limits.available_bytes() > 2**20


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Gives a control group these files."""
    monkeypatch.setattr(limits, "CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "PROCESS_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits.os, "sched_getaffinity", lambda _: range(8), raising=False)

    def make(files, own="0::/"):
        (tmp_path / "own").write_text(own)
        for name, text in files.items():
            (tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "cgroup" / name).write_text(text)

    return make


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "50000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, 8),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_a_quota_limits_the_cores(container, own, files, cores):
    container(files, own)
    assert limits.usable_cores() == cores


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def test_a_run_keeps_within_its_container(container, two_threads):
    container({"cpu.max": "100 100", "memory.max": str(2**23), "memory.current": "0"})
    few = ["data.train_limit=1200", "data.val_limit=144", "data.test_limit=100"]
    record = train(*on("cache"), *few, "train.batch_size=4", "train.max_minutes=0.001")
    assert record.hardware["threads"] == 1 and torch.get_num_threads() == 2
    assert record.techniques["cache"].bytes > 2**22 and record.techniques["cache"].place == "disk"


def test_a_run_that_took_no_notice_of_the_quota_stays_finished(container, two_threads):
    container({})
    earlier = train("train.epochs=1")
    container({"cpu.max": "100 100"})
    assert train("train.epochs=1").run_id == earlier.run_id and len(rows()) == 1
