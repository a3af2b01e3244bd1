"""Meter your own loop. Afterwards, `e2am report` and `e2am export` treat it like any run."""

import torch
from sklearn.datasets import load_digits

import e2am

pixels, labels = (torch.tensor(array) for array in load_digits(return_X_y=True))
pixels = pixels.float() / 16
train, val, test = torch.arange(len(labels)).split([1200, 297, 300])


@torch.no_grad()
def accuracy(model, rows):
    return (model(pixels[rows]).argmax(1) == labels[rows]).float().mean().item()


for seed in range(3):
    for variant, batch_size in {"baseline": 8, "large_batch": 64}.items():
        torch.manual_seed(seed)
        model = torch.nn.Linear(64, 10)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
        with e2am.Meter("cpu") as meter:
            for _ in range(10):
                with meter.window("train"):
                    for rows in train[torch.randperm(len(train))].split(batch_size):
                        torch.nn.functional.cross_entropy(
                            model(pixels[rows]), labels[rows]
                        ).backward()
                        optimizer.step()
                        optimizer.zero_grad()
                meter.end_epoch(val_accuracy=accuracy(model, val))
            score = accuracy(model, test)
        meter.save(variant, model="linear", dataset="digits", seed=seed, accuracy=score)
        print(variant, f"{meter.read().energy_j:.1f} J ({meter.source}), accuracy {score:.1%}")
