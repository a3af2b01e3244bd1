"""Time-outs for the Hub's client, which has none, through the one private name that e2am uses."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants
from huggingface_hub.utils._http import default_client_factory

TIMEOUT_SEC = 60.0


def _client() -> Any:
    def limit(request: Any) -> None:
        stages = ("connect", "read", "write", "pool")
        request.extensions["timeout"] = dict.fromkeys(stages, TIMEOUT_SEC)

    client = default_client_factory()
    client.event_hooks["request"].append(limit)
    return client


@contextmanager
def with_timeouts() -> Iterator[None]:
    # Xet uploads through another client, beyond these time-outs. Small files gain nothing by it.
    xet_disabled, constants.HF_HUB_DISABLE_XET = constants.HF_HUB_DISABLE_XET, True
    hub.set_client_factory(_client)
    try:
        yield
    finally:
        hub.set_client_factory(default_client_factory)
        constants.HF_HUB_DISABLE_XET = xet_disabled
