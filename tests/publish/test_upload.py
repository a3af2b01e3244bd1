"""The real Hub client against a server on loopback."""

import io
import threading
import time

import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from e2am.commands import export
from e2am.common.errors import UserError
from e2am.publish import card, dataset, hub_adapter, upload
from tests.support import simulated
from tests.support.fake_hub import REPO, TOKEN, Hub


@pytest.fixture
def hub(monkeypatch):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": template}
        settings |= {
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setattr(upload, "FIRST_WAIT_SEC", 0)
        for machine, seed in (("a", 0), ("b", 1), ("c", 2)):
            simulated.save([simulated.run("C0_baseline", seed)], machine)
        yield server
        server.closing.set()
        server.shutdown()


def push(folder, *flags):
    export.main([folder, "--repo-id", REPO, *flags])


def seeds(hub):
    return sorted(pq.read_table(io.BytesIO(hub.files["data/runs.parquet"]))["seed"].to_pylist())


def test_first_push_repeat_and_merge(hub, capsys):
    push("a")
    assert (hub.private, len(hub.history), seeds(hub)) == (True, 2, [0])
    assert hub.files["data/runs.parquet"] in hub.blobs.values()
    assert "(private)" in capsys.readouterr().out
    hub.writes.clear()
    push("a")
    assert hub.writes == [] and "Nothing to do" in capsys.readouterr().out
    edited = (
        hub.files["README.md"].replace(b"---\n", b"---\nlicense: cc-by-4.0\n", 1) + b"Cite me.\n"
    )
    hub.history.append({**hub.files, "README.md": edited, "paper.pdf": b"mine"})
    push("b")
    assert (len(hub.history), seeds(hub), hub.files["paper.pdf"]) == (4, [0, 1], b"mine")
    text = hub.files["README.md"].decode()
    assert "license: cc-by-4.0" in text and text.endswith(f"{card.KEPT_MARK}\nCite me.\n")


def test_a_rewritten_card_is_kept(hub):
    push("a")
    hub.files["README.md"] = b"---\nlicense: mit\n---\nAll my own words.\n"
    push("b")
    assert hub.files["README.md"].endswith(b"-->\n\nAll my own words.\n")


def test_the_hubs_rate_limit_sets_the_wait(hub, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    hub.faults = [("/commit/", 429)]
    push("a")
    assert (waits, seeds(hub)) == ([1], [0])


def test_public_only_when_asked(hub):
    push("a", "--public")
    assert hub.private is False
    hub.writes.clear()
    for flags in ([], ["--dry-run"], ["--overwrite"]):
        with pytest.raises(UserError, match=r"is public.*Add --public"):
            push("b", *flags)
    assert hub.writes == []
    push("b", "--public")
    assert seeds(hub) == [0, 1]


def test_a_dry_run_writes_nothing(hub, capsys):
    push("a", "--dry-run")
    assert (hub.writes, hub.history) == ([], [])
    push("a")
    hub.writes.clear()
    capsys.readouterr()
    push("b", "--dry-run")
    shown = capsys.readouterr().out
    assert "Would add 1 run" in shown and "making 2" in shown and "data/runs.parquet" in shown
    assert hub.writes == []


def test_a_commit_in_between_is_merged_too(hub):
    push("a")
    push("c")
    theirs = hub.history.pop()
    hub.faults = [("/commit/", lambda: hub.history.append(theirs))]
    push("b")
    assert seeds(hub) == [0, 1, 2]


@pytest.mark.parametrize(
    "fault",
    [
        ("/commit/", 429),
        ("/commit/", 503),
        ("/commit/", "drop"),
        ("/commit/", "drop the answer"),
        ("/commit/", "hang"),
        ("/validate-yaml", 502),
        ("/lfs/objects", 500),
        ("/api/datasets/", "drop"),
        ("/resolve/", 503),
    ],
    ids=str,
)
def test_passing_faults_lose_and_double_nothing(hub, fault, monkeypatch, capsys):
    push("a")
    if fault[1] == "hang":
        monkeypatch.setattr(hub_adapter, "TIMEOUT_SEC", 2)
    hub.faults = [fault]
    push("b")
    assert (hub.faults, seeds(hub), len(hub.history)) == ([], [0, 1], 3)
    assert capsys.readouterr().out.count("Added 1 run") == 2


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ([("/commit/", 403)], "403.*write access to someone"),
        ([("/commit/", 401)], "401.*hf auth login"),
        ([("/commit/", 503)] * 6, "503.*safe to repeat"),
    ],
)
def test_lasting_faults_are_explained(hub, faults, message):
    push("a")
    hub.faults = list(faults)
    with pytest.raises(UserError, match=message):
        push("b")
    assert seeds(hub) == [0]


def test_a_bad_login_and_a_refused_create(hub, monkeypatch):
    hub.faults = [("/repos/create", 403)]
    with pytest.raises(UserError, match="403"):
        push("a")
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(UserError, match="hf auth login"):
        push("a")
    assert hub.history == []


def test_another_dataset_is_overwritten_only_when_told(hub):
    hub.private = True
    hub.history.append({"README.md": b"My cats", "cats.csv": b"tom"})
    with pytest.raises(UserError, match="--overwrite"):
        push("a")
    assert hub.writes == []
    push("a", "--overwrite")
    assert (seeds(hub), hub.files["cats.csv"]) == ([0], b"tom")


def test_records_from_a_newer_release_are_never_dropped(hub):
    push("a")
    hub.files[dataset.RECORDS] += b'{"format_version": 99}\n'
    with pytest.raises(UserError, match=r"line 2 .* newer e2am"):
        push("b", "--overwrite")
    assert len(hub.history) == 2


@pytest.mark.parametrize("name", ["energy", "a/b/c", "a/b c"])
def test_a_bad_name(hub, name):
    with pytest.raises(UserError, match="USER/NAME"):
        export.main(["a", "--repo-id", name])
