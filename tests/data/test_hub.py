"""The Hub's real client, against a server on loopback."""

import hashlib
import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from e2am.commands import evaluate
from e2am.common.errors import UserError
from e2am.data import hub, open_dataset
from tests.support.images import png, random_images, write_parquet
from tests.support.runs import config, train


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.asked.append(path)
        status, body = 200, b""
        revision = hub.CONVERTED if hub.CONVERTED in path else "main"
        if path != "/" and server.faults:
            status = server.faults.pop()() or 200
        if path.startswith("/api/datasets/me/pets") and revision in server.files:
            siblings = [{"rfilename": name} for name in server.files[revision]]
            body = json.dumps({"id": "me/pets", "sha": "a" * 40, "siblings": siblings}).encode()
        elif "/resolve/" in path:
            body = Path("served.parquet").read_bytes()
        elif path != "/":
            status = 404
        self.send_response(status)
        headers = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": "a" * 40}
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        if status == 404 and revision != "main":
            self.send_header("X-Error-Code", "RevisionNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD = serve

    def log_message(self, *_):
        pass


def point_at(monkeypatch, port):
    url = f"http://127.0.0.1:{port}"
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    settings = {"ENDPOINT": url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
    settings |= {"HF_HUB_CACHE": str(Path("hf").resolve()), "HF_HUB_DISABLE_XET": True}
    for name, value in (settings | {"HF_HUB_DISABLE_TELEMETRY": True}).items():
        monkeypatch.setattr(constants, name, value)


@pytest.fixture
def server(monkeypatch):
    write_parquet("served.parquet", *random_images(20, classes=2), ["cat", "dog"])
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.faults, server.files = [], [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        point_at(monkeypatch, server.server_port)
        yield server
        server.shutdown()


def opened(*overrides):
    return open_dataset(config("data=hub", "data.repo=me/pets", *overrides).data)


@pytest.mark.parametrize(
    "files",
    [
        {"main": ["README.md", "data/train-00000-of-00001.parquet", "data/test-0.parquet"]},
        {"main": [f"with_metadata/{name}.parquet" for name in ("train", "test", "metadata")]},
        {
            "main": ["a.zip"],
            hub.CONVERTED: [f"default/{s}/0000.parquet" for s in ("train", "test")],
        },
    ],
)
def test_a_data_set_by_name_downloads_once(server, files):
    server.files = files
    data = opened()
    assert (data.name, data.classes, len(data.test)) == ("me/pets", ["cat", "dog"], 20)
    server.asked.clear()
    assert opened().fingerprint == data.fingerprint and server.asked == []


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "no data set me/pets"),
        ({"main": ["pets.py"]}, "runs no loading script"),
        ({"main": ["big/train.parquet", "small/train.parquet"]}, "subset= takes: big, small"),
        ({"main": [], hub.CONVERTED: ["default/partial-train/0.parquet"]}, "only its first rows"),
    ],
)
def test_what_cannot_be_had_is_named(server, files, cause):
    server.files = files
    with pytest.raises(UserError, match=cause):
        opened()


def test_a_run_is_evaluated_on_its_repositorys_own_split(server, capsys):
    pixels, labels = random_images(20, classes=2)
    table = {"image": list(map(png, pixels)), "kind": labels, "is_test": [0] * 14 + [1] * 6}
    pq.write_table(pa.table(table), "served.parquet")
    server.files = {"main": ["train.parquet"]}
    settings = ["data.label_column=kind", "data.image_size=32", "train.epochs=1"]
    record = train("data=hub", "data.repo=me/pets", *settings)
    for local_copy in ([], ["--data-root", "served.parquet"]):
        evaluate.main([f"results/runs/{record.run_id}", "--json", *local_copy])
        result = json.loads(capsys.readouterr().out)
        assert (result["images"], result["accuracy"]) == (6, record.totals.best_accuracy)


def test_only_the_chosen_subset_is_fetched(server):
    server.files = {"main": ["big/train.parquet", "small/train.parquet"]}
    opened("data.subset=small")
    assert not any("big" in path for path in server.asked)


@pytest.mark.parametrize(
    "fault", [lambda: 503, pytest.param(lambda: time.sleep(5.5), marks=pytest.mark.slow)]
)
def test_a_download_outlasts_a_passing_fault(server, fault):
    server.faults = [fault]
    (path,) = hub.download("me/pets", {"train": "train.parquet"})["train"]
    assert path.read_bytes() == Path("served.parquet").read_bytes()


def test_without_a_network_it_does_not_wait_for_the_client(monkeypatch):
    monkeypatch.setattr(hub, "_patiently", lambda _: pytest.fail("the client would take minutes"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_at(monkeypatch, closed.getsockname()[1])
        with pytest.raises(UserError, match=r"cannot download.*data=digits"):
            hub.download("me/pets", {"train": "train.parquet"})
