"""Copies stay on one side, and the user's own split is used."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from e2am.common.errors import UserError
from e2am.data import copies, folder, open_dataset
from e2am.data.source import hash_files
from tests.support.images import png, random_images, write_parquet
from tests.support.runs import config

PIXELS = random_images(120, side=8)[0]
NUMBER = {pixels.tobytes(): number for number, pixels in enumerate(PIXELS)}
WHOLE = ["data.train_limit=null", "data.val_limit=null", "data.test_limit=null"]


def opened(*overrides, **options):
    settings = ["data=folder", "data.root=d", "data.image_size=8", *WHOLE, *overrides]
    return open_dataset(config(*settings).data, **options)


def sides(data):
    """The numbers of the training, validation and test images."""
    spans = data.train, data.val, data.test
    return [sorted(NUMBER[data[index].tobytes()] for index in span) for span in spans]


def apart(data):
    train, val, test = map(set, sides(data))
    return train & val | train & test | val & test


def save(numbers, name="{n}.png", root="d"):
    for n in numbers:
        path = Path(root, "ab"[n % 2], name.format(n=n))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[n]).save(path)


@pytest.mark.parametrize("overrides", [[], ["data.train_limit=50", "data.test_limit=20"]])
def test_copies_in_any_format_stay_on_one_side_in_proportion(overrides):
    save(range(60))
    save(range(60), "copy {n}.bmp")
    save(range(20), "{n}.tif")
    data = opened(*overrides)
    before = opened(*overrides, as_in=copies_unnoticed())
    assert apart(before) and not apart(data) and data.fingerprint != before.fingerprint
    for span in ("train", "val", "test"):
        now, then = (np.bincount(d.labels[getattr(d, span)]) for d in (data, before))
        assert np.abs(now - then).max() <= 1


def copies_unnoticed():
    """The fingerprint of the files alone."""
    return folder.read(config("data=folder", "data.root=d").data).fingerprint


def test_a_large_jpeg_and_the_png_made_of_it_are_copies():
    for n in range(20):
        path = Path("d", "ab"[n % 2], f"{n}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS[n]).resize((100, 100)).save(path)
        Image.open(io.BytesIO(path.read_bytes())).save(path.with_suffix(".png"))
    data = opened()
    stems = [Path(data.images[0].paths[row]).stem for row in data.rows]
    train, val, test = ({stems[n] for n in span} for span in (data.train, data.val, data.test))
    assert len(train) + len(val) + len(test) == 20


def test_beside_a_given_test_split_only_validation_is_put_right():
    save(range(40), root="d/train")
    save(range(40), "copy {n}.png", "d/train")
    save(range(38, 50), root="d/test")
    train, val, test = sides(opened())
    assert not set(train) & set(val) and len(val) == 8 and test == list(range(38, 50))


def test_copies_in_parquet_with_different_labels_stay_together():
    write_parquet("d/all.parquet", [*PIXELS[:30], *PIXELS[:30]], [0] * 30 + [1] * 30, ["a", "b"])
    data = opened()
    assert not apart(data) and len(data) == 60


def test_the_split_is_as_released_unless_copies_in_use_lie_apart():
    """The rows and the fingerprint are those of version 0.1. BMP files have no other encoding."""
    save(range(20), "{n}.bmp")
    save([3], "3 again.bmp")
    data = opened()
    assert (data.fingerprint, sides(data)[1:]) == ("e3e20e8727d732e3", [[2, 11], [6, 9, 10, 15]])
    save(range(20), "copy {n}.bmp")
    outcomes = set()
    for limit in (1, 20):
        limits = [f"data.{side}_limit={limit}" for side in ("train", "val", "test")]
        needed = bool(apart(opened(*limits, as_in=copies_unnoticed())))
        assert (opened(*limits).fingerprint != copies_unnoticed()) == needed
        outcomes.add(needed)
    assert outcomes == {False, True}


def test_no_side_is_left_empty_while_there_are_images_for_it():
    for copy in range(10):
        save(range(3), f"{{n}} {copy}.png")
    assert [len(side) for side in sides(opened())] == [10, 10, 10]
    for path in Path("d/a").glob("2 *"):
        path.unlink()
    with pytest.raises(UserError, match="too few images that are not copies"):
        opened()


def test_images_are_decoded_for_it_once_and_the_cache_may_be_lost(monkeypatch):
    save(range(20))
    save(range(20), "copy {n}.png")
    first = opened().rows.tolist()
    with monkeypatch.context() as patch:
        patch.setattr(copies.CopyFinder, "_digest", lambda *_: pytest.fail("decoded again"))
        assert opened().rows.tolist() == first
    (cached,) = Path(".cache/e2am/pixels").iterdir()
    cached.write_bytes(cached.read_bytes()[:21])
    assert opened().rows.tolist() == first
    shutil.rmtree(cached.parent)
    cached.parent.touch()
    assert opened().rows.tolist() == first


def column(train, val, test):
    """For 30 images, of which those from 20 on and from 24 on are held out."""
    return [train] * 20 + [val] * 4 + [test] * 6


def write(form, columns):
    labels = ["ab"[n % 2] for n in range(30)]
    if form == "parquet":
        Path("d").mkdir()
        table = {"image": list(map(png, PIXELS[:30])), "label": labels}
        pq.write_table(pa.table(table | columns), "d/data.parquet")
        return
    save(range(30))
    frame = pd.DataFrame({"path": [f"{labels[n]}/{n}.png" for n in range(30)], **columns})
    if form == "splits.csv":
        frame.to_csv(f"d/{form}", index=False)
    elif form == "labels.csv":
        frame.assign(label=labels).to_csv(f"d/{form}", index=False)
    else:
        frame.assign(label=labels).to_json(f"d/{form}", orient="records", lines=True)


FORMS = ["labels.csv", "metadata.jsonl", "splits.csv", "parquet"]
THREE_WAYS = [
    {"split": column("train", "validation", "test")},
    {"Usage": column("Training", "PublicTest", "PrivateTest")},
    {"partition": column("TRAIN", "dev", "test"), "fold": list(range(30))},
    {"is_valid": column(False, True, False), "is_test": column(0, 0, 1)},
    {"set": column("train", "train", "test"), "isVal": column("no", "yes", "no")},
]
TWO_WAYS = [
    {"is_valid": column(False, False, True)},
    {"Is Test": column(0.0, None, 1.0)},
    {"is_training_image": column(1, 1, 0)},
    {"fold": column("train", None, "val")},
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("columns", THREE_WAYS + TWO_WAYS, ids=" ".join)
def test_the_users_column_gives_the_splits(form, columns, caplog):
    write(form, columns)
    train, val, test = sides(opened())
    assert test == list(range(24, 30)) and sorted(train + val) == list(range(24))
    assert val == list(range(20, 24)) if columns in THREE_WAYS else len(val) == 2
    assert "not used" not in caplog.text


@pytest.mark.parametrize("form", ["labels.csv", "parquet"])
@pytest.mark.parametrize(
    "columns",
    [
        {"fold": column(0, 1, 2)},
        {"partition": column(0, 0, 1)},
        {"is_valid": column(True, True, False)},
        {"test": column(0, 0, 1)},
    ],
    ids=" ".join,
)
def test_a_column_of_uncertain_meaning_is_named_and_changes_nothing(form, columns, caplog):
    write(form, {})
    plain = sides(opened())
    shutil.rmtree("d")
    write(form, columns)
    assert sides(opened()) == plain and f"the column {next(iter(columns))} is not" in caplog.text


def test_an_image_in_two_splits_is_refused_by_line():
    write("labels.csv", {"is_valid": column(0, 1, 1), "is_test": column(0, 0, 1)})
    with pytest.raises(UserError, match="line 26, has the split 'val and test'"):
        opened()


def test_a_parquet_column_may_be_a_class_label_and_changes_the_fingerprint(caplog):
    write("parquet", {"split": column(1, 0, 2)})
    info = {"info": {"features": {"split": {"names": ["extra", "train", "test"]}}}}
    table = pq.read_table("d/data.parquet").replace_schema_metadata(
        {"huggingface": json.dumps(info)}
    )
    pq.write_table(table, "d/data.parquet")
    data = opened()
    assert (len(data), sides(data)[2]) == (26, list(range(24, 30)))
    assert "4 rows of the split 'extra'" in caplog.text
    assert data.fingerprint != hash_files([Path("d/data.parquet")])


def test_a_file_for_a_split_overrules_a_parquet_column(caplog):
    write("parquet", {"split": column("train", "train", "test")})
    write_parquet("d/test.parquet", PIXELS[50:54], ["a", "b"] * 2, None)
    assert sides(opened())[2] == [50, 51, 52, 53] and "contradicts" in caplog.text


def test_a_standard_data_set_keeps_its_splits():
    pixels = list(map(png, random_images(20)[0])) * 2
    table = pa.table({"img": pixels, "label": list(range(10)) * 4, "is_val": [0, 0, 0, 1] * 10})
    Path("d").mkdir()
    for split in ("train", "test"):
        pq.write_table(table, f"d/{split}.parquet")
    data = open_dataset(config("data=cifar10", "data.root=d", *WHOLE).data)
    assert (
        len(data.val) == 4 and np.isin(data.digests()[data.val], data.digests()[data.train]).any()
    )
    assert data.fingerprint == hash_files(sorted(Path("d").iterdir()))
