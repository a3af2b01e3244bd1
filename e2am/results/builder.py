"""The one place where records are made, whatever did the training."""

import platform
import re
import uuid
from datetime import datetime, timezone
from typing import Any

from e2am.common import VERSION
from e2am.results.record import Record


def new_record(
    variant: str, seed: int | None, libraries: dict[str, str] | None = None, **fields: Any
) -> Record:
    """`libraries` has their versions, by name."""
    versions = {"e2am": VERSION, "python": platform.python_version(), **(libraries or {})}
    fields.setdefault("versions", versions)
    fields.setdefault("run_id", new_run_id(variant, seed))
    return Record(variant_name=variant, seed=seed, **fields)


def new_run_id(variant_name: str, seed: int | None) -> str:
    """Readable, safe as a folder name, and unique across machines."""
    stamp = datetime.now(timezone.utc).strftime("%Y%m%d-%H%M%S")
    return f"{stamp}-{run_id_middle(variant_name, seed)}-{uuid.uuid4().hex[:10]}"


def run_id_middle(variant_name: str, seed: int | None) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "_", variant_name)[:48]
    return f"{name}-s{seed}"
