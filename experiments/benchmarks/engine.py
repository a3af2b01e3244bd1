"""Training throughput of the fast engine against stock timm, side by side.

    python experiments/benchmarks/engine.py [--device cuda] [--amp] [--compile] [--image-size 64]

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

from e2am.models import engine, stats
from e2am.models.engine import products
from e2am.training import device as devices
from e2am.training import optimizers


def stepper(model, images, labels, amp):
    optimizer = optimizers.build(model, 2e-4, 0.05)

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


@torch.no_grad()
def sgemm_rate(device):
    """The best FLOP/s of large float32 products, on either matrix library."""
    x = torch.randn(1536, 1536, device=device)
    kinds = (lambda: F.linear(x, x)[0, 0], lambda: products.linear(x, x, None)[0, 0])
    return 2 * len(x) ** 3 / min(seconds(kind, 3) for kind in kinds for _ in range(5))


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
    parser.add_argument(
        "--compile", action="store_true", help="also time stock under torch.compile"
    )
    args = parser.parse_args()

    device = devices.choose(args.device)
    torch.manual_seed(0)
    stock = timm.create_model(args.model, num_classes=10).to(device)
    models = {"stock": stock, "fast": engine.accelerate(copy.deepcopy(stock))}
    if args.compile:
        models["compiled"] = torch.compile(copy.deepcopy(stock))
    images = torch.randn(args.batch_size, 3, args.image_size, args.image_size, device=device)
    images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.randint(10, (args.batch_size,), device=device)
    with devices.prepared(device, args.threads):
        print(devices.describe(device), f"torch {torch.__version__}")
        steps = {name: stepper(model, images, labels, args.amp) for name, model in models.items()}
        for name, step in steps.items():
            print(f"{name:<9}first two steps: {2 * seconds(step, 2):.1f} s")
        rounds = [
            {name: seconds(step, args.steps) for name, step in steps.items()}
            for _ in range(args.rounds)
        ]
        sgemm, threads = sgemm_rate(device), torch.get_num_threads()
    macs = stats.count_macs(timm.create_model(args.model, num_classes=10), args.image_size, 10)
    # Forward, and the gradients of inputs and of weights: three products, at two FLOPs a MAC.
    limit = sgemm / (6 * macs)
    print(f"SGEMM at {sgemm / 1e9:.0f} GFLOP/s would allow {limit:.0f} images/s in float32")
    cpu_sec = 50_000 / args.batch_size * statistics.median(t["stock"] for t in rounds) * threads
    if device.type == "cpu" and not args.amp:
        print(f"A stock epoch of 50,000 images: {cpu_sec:.0f} CPU-seconds")
    for name in steps:
        rate = args.batch_size / statistics.median(times[name] for times in rounds)
        ratios = sorted(times["stock"] / times[name] for times in rounds)
        spread = f"rounds from {ratios[0]:.2f} to {ratios[-1]:.2f}"
        print(
            f"{name:<9}{rate:7.1f} images/s  {statistics.median(ratios):.2f}× stock ({spread})",
            end="",
        )
        print("" if args.amp else f", {rate / limit:.0%} of the SGEMM limit")


if __name__ == "__main__":
    main()
