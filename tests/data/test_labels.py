"""Labels in tables and in parquet files, and splits that would mislead."""

import json
import logging
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from e2am.commands import evaluate
from e2am.common.errors import UserError
from e2am.data import open_dataset, splits
from e2am.results.store import Store
from tests.support.images import png, random_images, write_parquet
from tests.support.runs import config, rows, train

FOLDER = ["data=folder", "data.root=d", "data.image_size=32"]
PIXELS = random_images(200, side=8)[0]
LABELS = {f"shard{n % 2}/{n}.png": ["cat", "dog", "NA"][n % 3] for n in range(30)}


def save_images(names, start=0):
    for name, pixels in zip(names, PIXELS[start:], strict=False):
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d", name).write_bytes(png(pixels))


def opened(*overrides):
    return open_dataset(config(*FOLDER, *overrides).data)


def label_by_file(data):
    paths = (Path(data.images[0].paths[row]).relative_to("d").as_posix() for row in data.rows)
    return {path: data.classes[label] for path, label in zip(paths, data.labels, strict=True)}


def as_csv(head="file_name,label", name=str):
    return "\n".join([head, *(f"{name(file)},{label}" for file, label in LABELS.items())])


TABLES = {
    "metadata.csv": as_csv().encode(),
    "labels.csv": ("My labels,\n\n" + as_csv("File Name,Class")).replace(",", ";").encode("utf-16"),
    "train.csv": as_csv("id_code,class", lambda file: Path(file).stem).encode(),
    "annotations.csv": as_csv(name=lambda file: "C:\\mine\\" + file.replace("/", "\\")).encode(),
    "metadata.jsonl": "\n".join(
        json.dumps({"file_name": file, "label": label}) for file, label in LABELS.items()
    ).encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_gives_the_classes_and_the_shards_do_not(name, caplog):
    caplog.set_level(logging.INFO, "e2am")
    save_images(LABELS)
    Path("d", name).write_bytes(TABLES[name])
    assert label_by_file(opened()) == LABELS
    assert f"of {Path('d', name)}." in caplog.text and "'NA' is taken as a class" in caplog.text


def save_table(name, head, lines):
    Path("d", name).write_text("\n".join([head, *lines]))


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("metadata.csv", "file_name,photographer"),
        ("mislabeled.csv", "file,label"),
        ("test_predicted_labels.csv", "file,label"),
        ("test.csv", "file,label"),
        ("notes.csv", "file,split"),
    ],
)
@pytest.mark.parametrize("classes", [("cat", "dog"), ("beaker", "test_tube")])
def test_other_tables_leave_the_class_folders_in_charge(name, head, classes):
    truth = {f"{classes[n % 2]}/{n}.png": classes[n % 2] for n in range(18)}
    save_images(truth)
    save_table(name, head, (f"{file},{'abc'[n % 3]}" for n, file in enumerate(truth)))
    assert label_by_file(opened()) == truth


def test_a_table_of_any_name_is_pointed_out_and_read_on_request(caplog):
    save_images(LABELS)
    Path("d/data.csv").write_text(as_csv())
    assert opened().classes == ["shard0", "shard1"] and "data.label_column=label" in caplog.text
    assert label_by_file(opened("data.label_column=label")) == LABELS


FLAT = {f"images/{n}.png": ["cat", "dog"][n % 2] for n in range(20)}


@pytest.mark.parametrize(("column", "suffix"), [("name", ".png"), ("image_id", ""), ("name", "")])
def test_row_numbers_are_not_taken_for_the_names_of_files(column, suffix):
    save_images(FLAT)
    lines = (f"{n},{19 - n}{suffix},{FLAT[f'images/{19 - n}.png']}" for n in range(20))
    save_table("labels.csv", f"id,{column},label", lines)
    if (column, suffix) == ("name", ""):
        with pytest.raises(UserError, match="in id or name"):
            opened()
    else:
        assert label_by_file(opened()) == FLAT


def test_a_kaggle_layout_takes_only_the_training_table():
    save_images([*(f"train_images/{n}.png" for n in range(20)), "test_images/t0.png"])
    save_table("train.csv", "id_code,diagnosis", (f"{n},{n % 2}" for n in range(20)))
    save_table("test.csv", "id_code", ["t0"])
    save_table("sample.csv", "id_code,diagnosis", ["t0,0"])
    with pytest.raises(UserError, match=r"train.csv has no column of labels.*one of diagnosis"):
        opened()
    truth = {f"train_images/{n}.png": str(n % 2) for n in range(20)}
    assert label_by_file(opened("data.label_column=diagnosis")) == truth


@pytest.mark.parametrize(
    ("label", "is_class", "warning"),
    [
        ("NaN", False, "1 image with no label"),
        ("#N/A", False, "1 image with no label"),
        ("null", True, "'null' is taken as a class"),
        ("cat dog", True, "looks like several labels"),
        ("cat|cow", True, "looks like several labels"),
        ("hot dog", True, None),
    ],
)
def test_a_doubtful_label_is_named(label, is_class, warning, caplog):
    save_images(FLAT)
    labels = FLAT | {"images/0.png": label}
    save_table("labels.csv", "file,label", map(",".join, labels.items()))
    assert (label in opened().classes) == is_class
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [warning in text for text in warnings] == ([True] if warning else [])


@pytest.mark.parametrize("label", [str, len])
def test_a_class_folder_is_no_split(label):
    folders = [f"{split}/{name}" for split in ("all", "test") for name in ("test_tube", "train")]
    files = [f"{folder}/{n}.png" for folder in folders for n in range(5)]
    save_images(files)
    save_table("metadata.csv", "file,label", (f"{f},{label(f.split('/')[1])}" for f in files))
    data = opened()
    tested = {data.images[2].paths[row] for row in data.rows[data.test]}
    assert tested == {str(Path("d", file)) for file in files[10:]}


@pytest.mark.parametrize("name", ["{}-00000-of-00001.parquet", "{}/0000.parquet"])
def test_parquet_beside_a_picture_a_table_and_a_second_test_split(name, caplog):
    for split, count in (("train", 20), ("test", 6), ("test_hard", 4)):
        write_parquet(f"d/data/{name.format(split)}", PIXELS[:count], [0, 1] * (count // 2), None)
    save_images(["assets/a.png"])
    save_table("stats.csv", "a,b", ["1,2"])
    assert len(opened().test) == 6 and "only test is used" in caplog.text


def test_labels_that_differ_only_in_spelling_are_named(caplog):
    save_images(LABELS)
    Path("d/metadata.csv").write_text(as_csv().replace("cat", "Cat.", 1))
    assert len(opened().classes) == 4 and "'Cat.' and 'cat'" in caplog.text


def test_a_table_that_repeats_the_folders_changes_nothing():
    files = [f"{name}/{n}.png" for name in ("cat", "dog") for n in range(9)]
    save_images(files)
    before = opened().describe()
    Path("d/predictions.csv").write_text("file_name,label\ncat/0.png,dog\n")
    Path("d/metadata.csv").write_text(
        "file_name,label\n" + "".join(f"{f},{f[:3]}\n" for f in files[::-1])
    )
    assert opened().describe() == before


def test_each_split_has_its_table_and_unlabelled_images_are_left_out(caplog):
    for split, labels in (("train", ["0.0", "1.0"] * 5 + ["", "-1"]), ("test", ["1", "0"])):
        save_images([f"{split}/{n}.png" for n in range(len(labels))])
        lines = (f"{n}.png,{label}\n" for n, label in enumerate(labels))
        Path("d", split, "metadata.csv").write_text("file_name,label\n" + "".join(lines))
    data = opened()
    assert (data.classes, len(data), data.labels[data.test].tolist()) == (["0", "1"], 12, [0, 1])
    assert "2 images with no label" in caplog.text


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (as_csv() + "\nshard0/1.png,cat", "line 32, names shard0/1.png, which is not under"),
        (as_csv() + "\nshard0/0.png,dog", "line 32, gives shard0/0.png a second label"),
        ("file_name,label,split\n0.png,cat,fold1", "the split 'fold1'"),
        ("file_name,label\n0.png,0.37", "line 2, has the label 0.37"),
        ('file_name,label\n0.png,"[0, 1]"', "line 2, has several labels"),
        ("file_name,label\n0.png,cat", "fewer than two classes"),
    ],
)
def test_a_faulty_table_is_refused_by_line(table, cause):
    save_images(LABELS)
    Path("d/metadata.csv").write_text(table)
    with pytest.raises(UserError, match=cause):
        opened()


@pytest.mark.parametrize(
    ("labels", "names", "classes", "count"),
    [
        ([0, 1, -1, 1] * 5, None, ["0", "1"], 15),
        ([0, 1, -1, None] * 5, ["a", "b"], ["a", "b"], 10),
        ([0.0, 1.0, float("nan"), 1.0] * 5, None, ["0", "1"], 15),
        ([-1, 1] * 10, None, ["-1", "1"], 20),
        (pa.array(["x", "y"] * 10).dictionary_encode(), None, ["x", "y"], 20),
    ],
)
def test_parquet_labels(labels, names, classes, count):
    write_parquet("d/train-00000-of-00001.parquet", PIXELS[:20], labels, names)
    write_parquet("d/unlabeled-00000-of-00001.parquet", PIXELS[:9], [-1] * 9, names)
    assert (opened().classes, len(opened())) == (classes, count)


def test_a_label_column_is_found_by_its_type_or_named():
    write_parquet("d/train.parquet", PIXELS[:20], [0, 1] * 10, ["a", "b"], label="breed")
    assert opened().classes == ["a", "b"]
    write_parquet("d/train.parquet", PIXELS[:20], [0, 1] * 10, None, label="breed")
    with pytest.raises(UserError, match="label_column= names one of: img, breed"):
        opened()
    assert opened("data.label_column=breed").classes == ["0", "1"]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"image": [b"x"] * 2, "labels": [[0, 1], [1]]}, "one class an image"),
        ({"image": [b"x"] * 2, "label": [0.5, 1.5]}, "labels such as 0.5"),
        ({"image": ["a.png", "b.png"], "label": [0, 1]}, r"has image \(string\)"),
        ({"image": [{"bytes": None, "path": "a.png"}] * 2, "label": [0, 1]}, "only the paths"),
        (None, "git lfs pull"),
    ],
)
def test_parquet_that_cannot_train_names_the_true_cause(columns, cause):
    Path("d").mkdir()
    Path("d/train.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    if columns:
        pq.write_table(pa.table(columns), "d/train.parquet")
    with pytest.raises(UserError, match=cause):
        opened()


@pytest.mark.parametrize("skip", ["false", "true"])
def test_a_split_that_would_mislead_is_named_in_the_row(skip, caplog):
    save_images([f"train/{name}/{n}.png" for name in "ab" for n in range(20)])
    shutil.copytree("d/train", "d/test")
    train(*FOLDER, "data.val_fraction=0.01", "train.epochs=1", f"data.skip_unreadable={skip}")
    for text in ("39 of 40 test images are copies of training images", "has only 1 image"):
        assert text in rows()[0]["warnings"] and text in caplog.text


def test_sound_splits_get_no_warning_and_lopsided_ones_do():
    whole = ["data.train_limit=null", "data.val_limit=null", "data.test_limit=null"]
    assert splits.faults(open_dataset(config(*whole).data)) == []
    save_images([f"train/{name}/{n}.png" for name in "abc" for n in range(40)])
    save_images([f"test/a/{n}.png" for n in range(35)], start=130)
    assert splits.faults(opened("data.val_fraction=0.3"))[:2] == [
        "100% of the test images are of one class",
        "the test split lacks 2 of the 3 classes",
    ]


def test_classes_are_matched_by_name_and_are_not_published(capsys, caplog):
    def save_classes(names):
        shutil.rmtree("d", ignore_errors=True)
        for name in names:
            for n in range(25):
                Path("d", name).mkdir(parents=True, exist_ok=True)
                plain = PIXELS[n] // 8
                plain[..., ["ant", "bee", "cat", "dog"].index(name) % 3] += 200
                Path("d", name, f"{n}.png").write_bytes(png(plain))

    save_classes(["ant", "bee", "cat"])
    record = train(*FOLDER, "train.epochs=6")
    assert record.class_names == ["ant", "bee", "cat"] and record.totals.best_accuracy == 1
    save_classes(["bee", "cat", "dog"])
    evaluate.main([str(Store("results").folder(record)), "--data-root", "d", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["accuracy"], result["images"]) == (1, 10) and "lacks: dog" in caplog.text
