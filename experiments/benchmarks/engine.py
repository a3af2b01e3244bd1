"""Training throughput of the fast engine against stock timm, side by side.

    python experiments/benchmarks/engine.py [--device cuda] [--amp] [--image-size 64]

Both take whole steps (forward, backward, fused AdamW) on the same batch, with the same allocator
settings. They take turns, so that drift falls on both, and each is given its median round.
"""

import argparse
import copy
import statistics
import time

import timm
import torch
import torch.nn.functional as F

from e2am.models import engine
from e2am.training import device as devices
from e2am.training.state import adamw


def stepper(model, images, labels, amp):
    optimizer = adamw(model, 2e-4, 0.05)

    def step():
        with torch.autocast(images.device.type, enabled=amp):
            logits = model(images)
        loss = F.cross_entropy(logits.float(), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def seconds(step, count):
    start = time.perf_counter()
    for _ in range(count):
        loss = step()
    loss.item()  # Waits for a GPU.
    return (time.perf_counter() - start) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="convnextv2_tiny")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--steps", type=int, default=2, help="steps a round")
    parser.add_argument("--amp", action="store_true")
    args = parser.parse_args()

    device = devices.choose(args.device)
    torch.manual_seed(0)
    stock = timm.create_model(args.model, num_classes=10).to(device)
    models = {"stock": stock, "fast": engine.accelerate(copy.deepcopy(stock))}
    images = torch.randn(args.batch_size, 3, args.image_size, args.image_size, device=device)
    images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.randint(10, (args.batch_size,), device=device)
    with devices.prepared(device, args.threads):
        print(devices.describe(device), f"torch {torch.__version__}")
        steps = {name: stepper(model, images, labels, args.amp) for name, model in models.items()}
        for step in steps.values():
            seconds(step, 2)
        rounds = [
            {name: seconds(step, args.steps) for name, step in steps.items()}
            for _ in range(args.rounds)
        ]
    for name in steps:
        rate = args.batch_size / statistics.median(times[name] for times in rounds)
        ratios = sorted(times["stock"] / times[name] for times in rounds)
        spread = f"rounds from {ratios[0]:.2f} to {ratios[-1]:.2f}"
        print(f"{name:<9}{rate:7.1f} images/s  {statistics.median(ratios):.2f}× stock ({spread})")


if __name__ == "__main__":
    main()
