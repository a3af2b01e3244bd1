"""Downloading a data set's parquet files from the Hub, once, into the user's cache."""

import hashlib
import json
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

import tenacity

from e2am.common import files
from e2am.common.errors import UserError, first_line, unknown
from e2am.common.grouping import grouped
from e2am.common.hub_errors import status_of
from e2am.data import naming, parquet
from e2am.data.scratch import cache_folder
from e2am.data.source import DataSettings, Source

log = logging.getLogger(__name__)

# The client's patience with one request.
CONTACT_TIMEOUT_SEC = 10.0
# Where the Hub keeps its parquet copy of a data set that was uploaded in another form.
CONVERTED = "refs/convert/parquet"
_PASSING_STATUSES = (429, *range(500, 600))
# By name, since the client's releases use different HTTP libraries.
_NO_NETWORK = ("ConnectError", "ConnectTimeout", "ProxyError", "OfflineModeIsEnabled")


def read(settings: DataSettings) -> Source:
    if not settings.repo or settings.root:
        raise UserError(
            "data=hub takes data.repo=USER/NAME. For a copy that you have, use data=folder."
        )
    repo = settings.repo.removeprefix("https://huggingface.co/datasets/").strip("/")
    commit, names = _listing(repo, settings.revision)
    splits = parquet.by_split(_of_subset(repo, list(map(Path, names)), settings.subset), Path())
    local = {
        split: [_download(repo, path.as_posix(), commit) for path in paths]
        for split, paths in splits.items()
    }
    return parquet.read(settings.title or repo, local, settings.label_column)


def download(repo: str, names: dict[str, str]) -> dict[str, list[Path]]:
    """The local path of each split's file. A complete cache is used without any network."""
    return {split: [_download(repo, name)] for split, name in names.items()}


def _download(repo: str, name: str, commit: str | None = None) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    where: dict[str, Any] = {"repo_type": "dataset", "revision": commit}
    if isinstance(path := try_to_load_from_cache(repo, name, **where), str):
        return Path(path)
    with _reaching(repo):
        log.info("Downloading %s from %s, once.", name, repo)
        return Path(_patiently(lambda: hf_hub_download(repo, name, **where)))


def _listing(repo: str, revision: str | None) -> tuple[str, list[str]]:
    """The commit and its parquet files. They are remembered, so that a study keeps its data."""
    from huggingface_hub import HfApi, errors

    key = hashlib.sha256(f"{repo}@{revision}".encode()).hexdigest()[:16]
    remembered = cache_folder() / "hub" / f"{key}.json"
    with suppress(OSError, ValueError):
        commit, names = json.loads(remembered.read_text("utf-8"))
        return commit, names

    def listed(revision: str | None) -> tuple[str, list[str]]:
        info = _patiently(lambda: HfApi().dataset_info(repo, revision=revision, timeout=30))
        names = (file.rfilename for file in info.siblings or ())
        # A metadata.parquet only labels image files.
        names = (name for name in names if Path(name).name != "metadata.parquet")
        return info.sha, sorted(name for name in names if name.endswith(".parquet"))

    with _reaching(repo):
        commit, names = listed(revision)
        if not names and not revision:
            with suppress(errors.RevisionNotFoundError):
                commit, names = listed(CONVERTED)
    if not names:
        raise UserError(
            f"{repo} has no parquet files, and e2am runs no loading script. "
            "Download its images, and use data=folder."
        )
    with suppress(OSError):
        files.write_text(remembered, json.dumps([commit, names]))
    return commit, names


def _subset_name(path: Path) -> str:
    folders = [part for part in path.parts[:-1] if part != "data"]
    # The last folder of several is a split's, whatever it is called.
    return "/".join(filterfalse(naming.split_named, folders[:-1] or folders)) or "default"


def _of_subset(repo: str, paths: list[Path], subset: str | None) -> list[Path]:
    by_subset = grouped(paths, _subset_name)
    if subset is None and len(by_subset) > 1 and "default" not in by_subset:
        raise UserError(f"{repo} has several subsets. data.subset= takes: {', '.join(by_subset)}.")
    subset = subset or ("default" if "default" in by_subset else next(iter(by_subset)))
    if subset not in by_subset:
        raise unknown("data.subset", subset, by_subset)
    if any(part.startswith("partial-") for path in by_subset[subset] for part in path.parts):
        raise UserError(
            f"the Hub's parquet copy of {repo} holds only its first rows. "
            "Download its images, and use data=folder."
        )
    return by_subset[subset]


def _patiently(request: Callable[[], Any]) -> Any:
    """Not every request of every release of the client is tried again by the client itself."""
    passing = tenacity.retry_if_exception(lambda error: status_of(error) in _PASSING_STATUSES)
    waits = {"stop": tenacity.stop_after_attempt(4), "wait": tenacity.wait_exponential()}
    return tenacity.Retrying(retry=passing, reraise=True, **waits)(request)  # type: ignore[arg-type]


@contextmanager
def _reaching(repo: str) -> Iterator[None]:
    try:
        _check_network()
        yield
    except Exception as error:
        if status_of(error) in (401, 403, 404):
            raise UserError(
                f"the Hub has no data set {repo} with that revision that you may read. If it is "
                "private or gated, accept its terms and run `hf auth login`."
            ) from None
        raise UserError(
            f"cannot download {repo} ({first_line(error)}). Point data.root= at a "
            "copy that you have, or use data=digits, which needs no download."
        ) from None


def _check_network() -> None:
    """Fails within seconds if nothing can be reached, where the client would try for minutes.

    A Hub that is only slow, or answers with an error, is left to the client's patience.
    """
    from huggingface_hub import constants, get_session

    outcome: queue.Queue[Exception | None] = queue.Queue()

    def unreachable() -> Exception | None:
        try:
            get_session().head(constants.ENDPOINT, timeout=CONTACT_TIMEOUT_SEC / 2)
        except Exception as error:
            return error if type(error).__name__ in _NO_NETWORK else None
        return None

    def ask() -> None:
        if error := unreachable():
            time.sleep(1)
            error = unreachable()
        outcome.put(error)

    threading.Thread(target=ask, daemon=True).start()  # DNS knows no time-out.
    try:
        error = outcome.get(timeout=CONTACT_TIMEOUT_SEC + 2)
    except queue.Empty:
        raise TimeoutError("the Hub cannot be reached") from None
    if error:
        raise error
