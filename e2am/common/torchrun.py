"""This process's place among those that torchrun started, known without importing torch."""

import os


def size() -> int:
    started = all(name in os.environ for name in ("RANK", "LOCAL_RANK", "MASTER_ADDR"))
    return int(os.environ.get("WORLD_SIZE", 1)) if started else 1


def rank() -> int:
    return int(os.environ["RANK"]) if size() > 1 else 0
