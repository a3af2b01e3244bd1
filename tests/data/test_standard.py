import os
import pickle
import tarfile

import numpy as np
import pytest

from e2am.common.errors import UserError
from e2am.data import open_dataset, standard
from tests.support.images import png, random_images, write_parquet
from tests.support.runs import config, outside

TRAIN, TEST = random_images(100), random_images(20, seed=1)


def cifar(root, *overrides):
    return config("data=cifar10", f"data.root='{root}'", *overrides).data


def write_batches(folder, binary):
    folder.mkdir(parents=True)
    parts = {
        f"data_batch_{n + 1}": tuple(array[20 * n : 20 * n + 20] for array in TRAIN)
        for n in range(5)
    }
    for name, (pixels, labels) in {**parts, "test_batch": TEST}.items():
        planes = pixels.transpose(0, 3, 1, 2).reshape(-1, 3072)
        if binary:
            records = np.column_stack([labels.astype(np.uint8), planes])
            (folder / f"{name}.bin").write_bytes(records.tobytes())
        else:
            batch = {b"data": planes, b"labels": labels.tolist()}
            (folder / name).write_bytes(pickle.dumps(batch, protocol=2))
    return folder


def write_hub(folder, train=TRAIN, test=TEST, **options):
    for shard in range(2):
        half = (array[shard * len(array) // 2 :][: len(array) // 2] for array in train)
        write_parquet(folder / f"plain_text/train-0000{shard}-of-00002.parquet", *half, **options)
    write_parquet(folder / "plain_text/test-00000-of-00001.parquet", *test, **options)
    return folder


def pack(folder):
    archive = folder.parent / "archives" / "cifar-10-python.tar.gz"
    archive.parent.mkdir()
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, "cifar-10-batches")
    return archive


LAYOUTS = {
    "parquet": write_hub,
    "parquet, inner folder": lambda f: write_hub(f) / "plain_text",
    "python": lambda f: write_batches(f, binary=False),
    "python, outer folder": lambda f: write_batches(f / "cifar-10-batches-py", False).parent,
    "binary": lambda f: write_batches(f, binary=True),
    "python archive": lambda f: pack(write_batches(f, binary=False)),
    "binary archive's folder": lambda f: pack(write_batches(f, binary=True)).parent,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_pixels(tmp_path, layout):
    source = standard.read(cifar(LAYOUTS[layout](tmp_path / "mes données")))
    for part, (pixels, labels) in ((source.train, TRAIN), (source.test, TEST)):
        assert np.array_equal([part.images.open(i) for i in range(len(labels))], pixels)
        assert np.array_equal(part.labels, labels)
    assert source.name == "cifar10_unofficial"


def cut(path, keep):
    path.write_bytes(path.read_bytes()[:keep])
    return path.parent


def without(path):
    path.unlink()
    return path.parent


BAD_PNG = [png(p)[:-200] if i == 7 else p for i, p in enumerate(TEST[0])]

DAMAGE = {
    "does not exist": lambda f: f,
    "found no cifar10": lambda f: f.mkdir() or f,
    "truncated or is not parquet": lambda f: cut(next(write_hub(f).glob("*/test*")), 9000),
    "one of 2 shards": lambda f: without(next(write_hub(f).glob("*/train*"))),
    "no test split": lambda f: without(next(write_hub(f).glob("*/test*"))),
    "middle of an image": lambda f: cut(write_batches(f, True) / "test_batch.bin", 9000),
    "only 3 images": lambda f: cut(write_batches(f, True) / "data_batch_2.bin", 3 * 3073),
    "data_batch_3 .* truncated": lambda f: cut(write_batches(f, False) / "data_batch_3", 9000),
    "data_batch_4 is missing": lambda f: without(write_batches(f, False) / "data_batch_4"),
    "truncated or is not a .tar.gz": lambda f: cut(pack(write_batches(f, False)), -6),
    "row 7 of .*test": lambda f: write_hub(f, test=(BAD_PNG, TEST[1])),
    "label -1": lambda f: write_hub(f, test=(TEST[0], TEST[1] - 1)),
    "100 classes": lambda f: write_hub(f, names=[str(n) for n in range(100)]),
    "28×28": lambda f: write_hub(f, random_images(20, 28), random_images(20, 28)),
    "first class is 'T-shirt'": lambda f: write_hub(f, names=["T-shirt", *"123456789"]),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damaged_or_other_data_is_refused(tmp_path, cause):
    with pytest.raises(UserError, match=cause):
        open_dataset(cifar(DAMAGE[cause](tmp_path / "copy"))).digests()


def test_a_pickle_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = write_batches(tmp_path / "copy", binary=False)
    (folder / "data_batch_1").write_bytes(pickle.dumps({b"data": Payload()}))
    with pytest.raises(UserError, match="refuses"):
        open_dataset(cifar(folder))
    assert not (tmp_path / "ran").exists()


def test_the_fingerprint_follows_the_contents_and_not_the_path(tmp_path):
    a, b = write_hub(tmp_path / "a"), write_hub(tmp_path / "b")
    other = write_hub(tmp_path / "c", test=random_images(20, seed=2))
    prints = [open_dataset(cifar(root)).fingerprint for root in (a, b, other)]
    assert prints[0] == prints[1] != prints[2]


def test_the_real_cifar10():
    root = outside("E2AM_CIFAR10", "cifar10")
    limits = [f"data.{split}_limit=null" for split in ("train", "val", "test")]
    data = open_dataset(cifar(root, *limits))
    assert (data.name, len(data.train), len(data.val)) == ("cifar10", 45_000, 5_000)
    assert np.bincount(data.labels[data.val]).tolist() == [500] * 10
    assert len(set(data.rows[:50_000])) == 50_000
    mean = np.mean([data[i].mean((0, 1)) for i in range(0, 50_000, 10)], axis=0)
    assert mean == pytest.approx([125.307, 122.950, 113.865], abs=1.5)
