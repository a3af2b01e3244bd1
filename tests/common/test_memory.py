import pytest

from e2am.common import memory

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
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    assert memory.available_bytes() == 500
    (tmp_path / folder / next(iter(files))).write_text("max")
    assert memory.available_bytes() > 2**20
