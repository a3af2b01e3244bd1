"""Folders as people really have them, and the other standard data sets."""

import pickle
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from e2am.common.errors import UserError
from e2am.data import decode, open_dataset
from tests.support.images import random_images, write_parquet
from tests.support.runs import config, rows, train

NO_LIMITS = [f"data.{split}_limit=null" for split in ("train", "val", "test")]


def fill(root, classes=("cat", "dog"), count=10):
    for number, name in enumerate(classes):
        Path(root, name).mkdir(parents=True)
        for n in range(count):
            colour = (200, 5 * n, 0) if number == 0 else (0, 5 * n, 200)
            Image.new("RGB", (20 + n, 40 - n), colour).save(Path(root, name, f"{n}.png"))
    return Path(root)


def opened(root="pets", *overrides, data="folder"):
    dataset = open_dataset(
        config(f"data={data}", f"data.root='{root}'", *NO_LIMITS, *overrides).data
    )
    dataset.digests()
    return dataset


def sizes(dataset):
    return len(dataset.train), len(dataset.val), len(dataset.test)


def decoded(image, name, **options):
    image.save(name, **options)
    return decode.to_array(decode.open_image(name), 16).astype(int)


ORANGE = Image.new("RGB", (50, 30), (250, 120, 10))


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (ORANGE, "a.JPG", (250, 120, 10)),
        (ORANGE, "a.webp", (250, 120, 10)),
        (ORANGE.convert("CMYK"), "a.jpeg", (250, 120, 10)),
        (ORANGE.convert("CMYK"), "a.tif", (250, 120, 10)),
        (ORANGE.quantize(), "a.gif", (250, 120, 10)),
        (ORANGE.quantize(), "a.png", (250, 120, 10)),
        (Image.new("L", (9, 9), 77), "a.bmp", (77, 77, 77)),
        (Image.new("1", (9, 9), 1), "a.png", (255, 255, 255)),
        (Image.fromarray(np.full((9, 9), 77 * 257, np.uint16)), "a.png", (77, 77, 77)),
        (Image.new("F", (9, 9), 0.2), "a.tiff", (51, 51, 51)),
        (Image.new("RGBA", (9, 9), (0, 0, 255, 0)), "a.png", (255, 255, 255)),
        (Image.new("LA", (9, 9), (0, 128)), "a.png", (127, 127, 127)),
    ],
    ids=lambda value: getattr(value, "mode", str(value)),
)
def test_every_mode_gives_the_colour_that_a_viewer_shows(image, name, colour):
    pixels = decoded(image, name)
    assert pixels.shape == (16, 16, 3) and np.abs(pixels - colour).max() <= 3


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_rotation_is_applied(name):
    upright = Image.linear_gradient("L").convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6
    found = decoded(upright.transpose(Image.Transpose.ROTATE_90), name, exif=exif)
    assert np.abs(found - np.asarray(ImageOps.fit(upright, (16, 16)))).max() < 12


def test_clutter_changes_nothing():
    clean = opened(fill("clean", ("crème brûlée", "train")))
    root = fill("mes photos/unpacked", (unicodedata.normalize("NFD", "crème brûlée"), "train"))
    fill(root / "__MACOSX")
    fill(root / ".ipynb_checkpoints")
    (root / "empty").mkdir()
    (root / "train" / "loop").symlink_to((root / "train").resolve())
    (root / "train" / "9.png").rename(root / "train" / "9 é.PNG")
    for name in ("train/._0.png", "train/Thumbs.db", "train/notes.txt", ".DS_Store"):
        (root / name).write_bytes(b"junk")
    found = opened("mes photos")
    assert (found.classes, sizes(found)) == (["crème brûlée", "train"], (14, 2, 4))
    assert found.fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        ({"Train": 10, "valid": 2, "TEST": 3}, (20, 4, 6)),
        ({"train": 10, "test": 3}, (18, 2, 6)),
        ({"train": 10, "val": 3}, (18, 2, 6)),
        ({"training_set": 10, "seg_test": 3, "eval": 2}, (20, 4, 6)),
        ({"train": 10}, (14, 2, 4)),
    ],
)
def test_splits(splits, expected):
    for name, count in splits.items():
        fill(f"pets/{name}", count=count)
    assert sizes(opened()) == expected


def test_a_class_called_train_with_folders_inside(caplog):
    fill("pets", ["bus", "train/steam", "train/diesel"])
    assert opened().classes == ["bus", "train"]
    assert "the classes are the folders directly in" in caplog.text


def test_a_split_with_fewer_classes_keeps_its_labels():
    fill("pets/train")
    fill("pets/test", ["dog"], 3)
    dataset = opened()
    assert dataset.labels[dataset.test].tolist() == [1, 1, 1]


def test_unreadable_images_are_named_or_skipped(caplog):
    root = fill("pets")
    Image.effect_noise((99, 99), 50).save(root / "cat" / "cut.jpg")
    (root / "cat" / "cut.jpg").write_bytes((root / "cat" / "cut.jpg").read_bytes()[:2000])
    (root / "dog" / "script.png").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    (root / "dog" / "gone.png").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"3 images.*data\.skip_unreadable=true") as error:
        train("data=folder", "data.root=pets")
    assert all(name in str(error.value) for name in ("cut.jpg", "script.png", "gone.png"))
    assert not list(Path("results/runs").iterdir())
    assert sizes(opened("pets", "data.skip_unreadable=true")) == (14, 2, 4)
    assert "cut.jpg" in caplog.text


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (lambda: fill("pets", ["cat"]), "two classes or more"),
        (lambda: Path("pets").mkdir(), "found no class"),
        (lambda: [fill("pets/train"), fill("pets/test", ["cow"])], "'cow', which train lacks"),
        (lambda: fill("pets", ["train", "test"]), "for each class"),
        (lambda: fill("pets", count=1), "too few images"),
    ],
)
def test_layouts_that_cannot_train(layout, message):
    layout()
    with pytest.raises(UserError, match=message):
        opened()


def test_a_folder_trains_from_a_bounded_cache():
    fill("pets", count=40)
    bounded = ["+variant=C1_cache", "techniques.cache.max_memory_mb=0.1", "train.epochs=4"]
    record = train(
        "data=folder", "data.root=pets", "data.image_size=48", "data.title=my pets", *bounded
    )
    assert (record.totals.best_accuracy, record.techniques["cache"].place) == (1, "disk")
    assert rows()[0]["dataset_name"] == "my pets"


def test_parquet_with_text_labels():
    pixels, labels = random_images(20, 24, 2)
    write_parquet(
        "pets/data/train-0.parquet", pixels, [["dog", "cat"][n] for n in labels], None, "image"
    )
    write_parquet("pets/data/test-0.parquet", pixels, [-1] * 20, None, "image")
    dataset = opened("pets", "data.image_size=24")
    assert dataset.classes == ["cat", "dog"]
    assert np.array_equal(dataset.labels, 1 - labels[dataset.rows])
    assert np.array_equal(dataset[0], pixels[dataset.rows[0]])


@pytest.mark.parametrize("form", ["python", "binary", "parquet"])
def test_cifar100_takes_the_fine_labels(form):
    Path("copy").mkdir()
    pixels, fine = random_images(200, classes=100)
    planes = pixels.transpose(0, 3, 1, 2).reshape(200, -1)
    for split in ("train", "test"):
        if form == "python":
            batch = {b"data": planes, b"fine_labels": fine.tolist(), b"coarse_labels": [0] * 200}
            Path("copy", split).write_bytes(pickle.dumps(batch, protocol=2))
        elif form == "binary":
            records = np.column_stack([fine // 5, fine, planes]).astype(np.uint8)
            Path("copy", f"{split}.bin").write_bytes(records.tobytes())
        else:
            names = ["apple", *map(str, range(99))]
            write_parquet(f"copy/{split}.parquet", pixels, fine, names, label="fine_label")
    dataset = opened("copy", data="cifar100")
    assert np.array_equal(dataset.labels, fine[dataset.rows])
    assert np.array_equal(dataset[3], pixels[dataset.rows[3]])
    with pytest.raises(UserError, match="cifar10"):
        opened("copy", data="cifar10")


def test_tiny_imagenet_scores_on_its_labelled_validation_images():
    root, names = Path("copy/tiny-imagenet-200"), [f"n{1443537 + n:08}" for n in range(200)]
    (root / "val" / "images").mkdir(parents=True)
    for number, name in enumerate(names):
        (root / "train" / name / "images").mkdir(parents=True)
        for path in (f"train/{name}/images/0.JPEG", f"val/images/{199 - number}.JPEG"):
            Image.new("L", (64, 64), number).save(root / path, quality=100)
    lines = (f"{199 - n}.JPEG\t{name}\t0\t0\t9\t9\r\n" for n, name in enumerate(names))
    (root / "val" / "val_annotations.txt").write_text("".join(lines))
    dataset = opened("copy", data="tiny_imagenet")
    assert sizes(dataset) == (180, 20, 200)
    assert [dataset[i][0, 0, 0] for i in range(400)] == dataset.labels.tolist()
