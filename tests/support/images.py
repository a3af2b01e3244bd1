import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

CIFAR_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905


def random_images(count, side=32, classes=10, seed=0):
    random = np.random.default_rng(seed)
    return random.integers(256, size=(count, side, side, 3), dtype=np.uint8), (
        np.arange(count) % classes
    )


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def write_parquet(path, pixels, labels, names=CIFAR_CLASSES, image="img", label="label"):
    cells = [{"bytes": p if isinstance(p, bytes) else png(p), "path": None} for p in pixels]
    table = pa.table({image: cells, label: labels})
    if names:
        info = {"info": {"features": {label: {"names": names, "_type": "ClassLabel"}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
