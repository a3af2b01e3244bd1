"""Downloading a data set's parquet files from the Hub, once, into the user's cache."""

import logging
import queue
import threading
from pathlib import Path

from e2am.common.errors import UserError, first_line

log = logging.getLogger(__name__)

CONTACT_TIMEOUT_SEC = 5.0


def download(repo_id: str, names: dict[str, str]) -> dict[str, list[Path]]:
    """The local path of each split's file. A complete cache is used without any network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    paths = {}
    for split, name in names.items():
        path = try_to_load_from_cache(repo_id, name, repo_type="dataset")
        if not isinstance(path, str):
            try:
                _make_contact(repo_id, name)
                log.info("Downloading %s from %s, once.", name, repo_id)
                path = hf_hub_download(repo_id, name, repo_type="dataset")
            except Exception as error:
                raise UserError(
                    f"cannot download {repo_id} ({first_line(error)}). Point data.root= at a "
                    "copy that you have, or use data=digits, which needs no download."
                ) from None
        paths[split] = [Path(path)]
    return paths


def _make_contact(repo_id: str, name: str) -> None:
    """Fail within seconds: the client alone retries for minutes, and DNS knows no time-out."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    outcome: queue.Queue[Exception | None] = queue.Queue()

    def ask() -> None:
        try:
            url = hf_hub_url(repo_id, name, repo_type="dataset")
            get_hf_file_metadata(url, timeout=CONTACT_TIMEOUT_SEC)
            outcome.put(None)
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        error = outcome.get(timeout=CONTACT_TIMEOUT_SEC)
    except queue.Empty:
        raise TimeoutError("the Hub did not answer") from None
    if error:
        raise error
