"""Merging runs into a dataset on the Hub, in one commit."""

import logging
import re
import tempfile
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import tenacity
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import validate_repo_id

from e2am.common.errors import UserError
from e2am.common.hub_errors import causes, response_of, status_of
from e2am.publish import dataset
from e2am.publish.hub_adapter import with_timeouts

log = logging.getLogger(__name__)

ATTEMPTS, FIRST_WAIT_SEC, MAX_RETRY_AFTER_SEC = 6, 1.0, 300.0


def _wait(attempt: Any) -> float:
    """Twice as long each time, or as long as the Hub asks."""
    headers = getattr(response_of(attempt.outcome.exception()), "headers", {})
    limit = re.search(r"r=0;\s*t=(\d+)", headers.get("RateLimit", ""))
    seconds = limit[1] if limit else headers.get("Retry-After", "")
    asked = min(float(seconds), MAX_RETRY_AFTER_SEC) if seconds.isdigit() else 0.0
    return max(asked, tenacity.wait_exponential(FIRST_WAIT_SEC)(attempt))


def _announce_wait(attempt: Any) -> None:
    cause = status_of(attempt.outcome.exception()) or "no answer"
    log.info("The Hub did not take it (%s). Trying again in %.0f s.", cause, attempt.upcoming_sleep)


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, OfflineModeIsEnabled | UserError):
        return False
    # A proxy's HTML error page surfaces as a JSONDecodeError. 409 and 412 are another's commit.
    if (status := status_of(error)) is not None:
        return status in (408, 409, 412, 429) or status >= 500
    return any(
        isinstance(cause, JSONDecodeError | ConnectionError | TimeoutError)
        or any(kind.__name__ == "TransportError" for kind in type(cause).__mro__)
        for cause in causes(error)
    )


def _explained(error: Exception, repo_id: str) -> UserError:
    owner = repo_id.partition("/")[0]
    reasons: dict[int | None, str] = {
        401: "the Hub does not accept your login (401). Run `hf auth login`, or set HF_TOKEN",
        403: f"your token may not write there (403). It needs write access to {owner}",
    }
    said = next(filter(None, (getattr(c, "server_message", None) for c in causes(error))), None)
    reason = reasons.get(status_of(error))
    if reason is None:
        reason = " ".join(str(error).split())[:500].rstrip(".")
    elif said:
        reason += f' (the Hub says "{said}")'
    return UserError(f"cannot upload to {repo_id}: {reason}. The same command is safe to repeat.")


class Upload:
    def __init__(self, repo_id: str, public: bool, export: dataset.Export) -> None:
        try:
            validate_repo_id(repo_id)
            repo_id.index("/")
        except ValueError:
            raise UserError(f"--repo-id {repo_id}: write it as USER/NAME.") from None
        self.repo_id, self._export = repo_id, export
        self._wants_public = public
        self.is_private: bool | None = not public
        self._api = hub.HfApi()
        self.url = f"{self._api.endpoint}/datasets/{repo_id}"

    def __call__(self) -> dataset.Change:
        """Each attempt starts from what the Hub now holds, so none can lose or double a run."""
        self._sent: dataset.Change | None = None
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_passing),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=_wait,
            reraise=True,
            before_sleep=_announce_wait,
        )
        try:
            with with_timeouts():
                return retrying(self._attempt)
        except OfflineModeIsEnabled:
            raise UserError("cannot upload while HF_HUB_OFFLINE is set.") from None
        except Exception as error:
            # The client reports a refused file or card as a ValueError or a RuntimeError.
            refused = isinstance(error, ValueError | RuntimeError | OSError)
            if status_of(error) is None and not _is_passing(error) and not refused:
                raise
            raise _explained(error, self.repo_id) from None

    def _info(self) -> Any:
        """None if there is no such dataset, and this is a dry run."""
        try:
            return self._api.dataset_info(self.repo_id)
        except Exception as error:
            if status_of(error) != 404:
                raise
        if self._export.dry_run:
            return None
        # Without exist_ok, which would hide a refusal. A race ends in 409, and another attempt.
        self._api.create_repo(self.repo_id, repo_type="dataset", private=not self._wants_public)
        return self._api.dataset_info(self.repo_id)

    def _attempt(self) -> dataset.Change:
        info, existing = self._info(), []
        if info is not None:
            self.is_private = info.private
            if not (info.private or self._wants_public):
                raise UserError(
                    f"{self.repo_id} is public, so nothing was uploaded. Add --public to publish "
                    "these runs, or choose another --repo-id."
                )
            if info.siblings is None:
                existing = self._api.list_repo_files(
                    self.repo_id, repo_type="dataset", revision=info.sha
                )
            else:
                existing = [sibling.rfilename for sibling in info.siblings]

        def read(name: str) -> bytes:
            with tempfile.TemporaryDirectory() as cache:
                path = self._api.hf_hub_download(
                    self.repo_id, name, repo_type="dataset", revision=info.sha, cache_dir=cache
                )
                return Path(path).read_bytes()

        change = dataset.merge(self._export, existing, read, self.repo_id)
        if not change.files or self._export.dry_run:
            # If only the answer to an earlier attempt was lost, that attempt made the change.
            return self._sent or change
        self._sent = change
        operations: list = [hub.CommitOperationAdd(*item) for item in change.files.items()]
        self._api.create_commit(
            self.repo_id,
            operations + [hub.CommitOperationDelete(name) for name in change.stale],
            repo_type="dataset",
            commit_message=f"Add {change.new_runs} of {change.total_runs} runs",
            parent_commit=info.sha,
        )
        return change
