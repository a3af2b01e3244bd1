import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import functional as vision

from e2am.data import digits, open_dataset, scratch
from e2am.data.batches import FILLER, Batches, crop_and_flip
from e2am.data.dataset import stratified_order
from tests.support.images import random_images
from tests.support.runs import config, training

TRAIN, TEST = random_images(100), random_images(20, seed=1)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=200), st.integers(1, 200))
def test_every_prefix_is_stratified(labels, limit):
    labels = np.array(labels)
    order = stratified_order(labels)
    assert sorted(order) == list(range(len(labels)))
    taken = labels[order[:limit]]
    due = np.bincount(labels, minlength=5) * len(taken) / len(labels)
    assert np.abs(np.bincount(taken, minlength=5) - due).max() <= 2


def test_the_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    found, expected = digits.read(config().data).train, load_digits()
    assert np.array_equal(found.labels, expected.target)
    assert np.array_equal(np.round(found.images.array / 255 * 16), expected.images)


def test_splits_are_disjoint_and_ignore_the_seed():
    a, b = (open_dataset(config(f"seed={s}", "data.train_limit=100").data) for s in (0, 1))
    assert np.array_equal(a.rows, b.rows)
    assert len(set(a.rows)) == len(a.rows) == 180
    assert np.bincount(a.labels[a.train]).tolist() == [10] * 10


@given(st.integers(0, 8), st.integers(0, 8), st.booleans(), st.sampled_from(["black", "reflect"]))
def test_augmentation_matches_torchvision(top, left, flip, border):
    pixels = torch.from_numpy(TEST[0][:1])
    found = crop_and_flip(pixels, torch.tensor([[top, left]]), torch.tensor([flip]), 4, border)
    mode = {"black": "constant", "reflect": "reflect"}[border]
    padded = vision.pad(pixels.permute(0, 3, 1, 2), [4], padding_mode=mode)
    expected = vision.crop(padded, top, left, 32, 32)
    assert torch.equal(found.permute(0, 3, 1, 2), vision.hflip(expected) if flip else expected)


def test_the_border_is_a_setting_that_is_stored_only_when_it_is_not_black():
    black, mirrored = config(), config("data.crop_border=reflect")
    assert "crop_border" not in black.stored()["data"]
    assert mirrored.stored()["data"]["crop_border"] == "reflect"

    def first_images(settings):
        batches = Batches(open_dataset(settings), settings, 0, torch.device("cpu"))
        return next(batches.training(0, 96))[0]

    assert not torch.equal(first_images(black.data), first_images(mirrored.data))


def test_an_epoch_depends_on_seed_and_epoch_alone():
    settings = config().data
    data = open_dataset(settings)

    def images(seed, epoch, batch_size, skip=0):
        batches = Batches(data, settings, seed, torch.device("cpu"))
        return torch.cat([x for x, _ in batches.training(epoch, batch_size, skip)])

    assert torch.equal(images(0, 0, 7), images(0, 0, 96))
    assert torch.equal(images(0, 0, 7)[14:], images(0, 0, 7, skip=14))
    assert not torch.equal(images(0, 1, 7), images(0, 0, 7))
    assert not torch.equal(images(1, 0, 7), images(0, 1, 7))


@given(st.lists(st.binary(min_size=1, max_size=50), min_size=1), st.integers(0, 200))
def test_scratch_returns_what_was_written(blobs, ram_bytes):
    store = scratch.Scratch(ram_bytes)
    for blob in blobs:
        store.append(blob)
    whole = b"".join(blobs)
    assert store.seal().read(1, len(whole)) == whole[1:]


def test_the_ranks_shares_make_up_each_batch():
    batches = training("data.train_limit=23").batches

    @given(st.integers(1, 5), st.integers(0, 9), st.integers(0, 2))
    def check(ranks, extra, skipped):
        size = ranks + extra
        whole = list(batches.training(1, size, skipped * size))
        shares = [list(batches.training(1, size, skipped * size, r, ranks)) for r in range(ranks)]
        for (images, labels), *parts in zip(whole, *shares, strict=True):
            for rank, (own_images, own_labels) in enumerate(parts):
                real = own_labels != FILLER
                assert torch.equal(own_images[real], images[rank::ranks])
                assert torch.equal(own_labels[real], labels[rank::ranks])

    check()
