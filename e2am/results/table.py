"""The ablation table: a row for each completed run."""

from typing import Any

from e2am.common.units import counted
from e2am.energy.gpu_state import GpuState
from e2am.results.record import Record

# Name: (type, meaning). The first 16 are the published table's, in its order.
COLUMNS: dict[str, tuple[type, str]] = {
    "model_name": (str, "The model"),
    "dataset_name": (str, "The data set"),
    "method_group": (str, "The variant's group, or custom"),
    "variant_name": (str, "The named combination of techniques"),
    "best_accuracy": (float, "Test accuracy (0 to 1) of the epoch that was best on validation"),
    "final_accuracy": (float, "Test accuracy of the last weights"),
    "final_f1_score": (float, "Macro F1 of the last weights on the test set"),
    "total_energy_j": (float, "Energy of the whole window, within the scope, times PUE"),
    "total_energy_kwh": (float, "The same in kWh"),
    "total_time_sec": (float, "Wall time of the window"),
    "total_co2_kg": (float, "Total energy times carbon intensity; always an estimate"),
    "peak_vram_mb": (float, "This run's peak in torch's GPU allocator, in MiB"),
    "num_parameters": (int, "Parameters of the model"),
    "nonzero_parameters": (int, "Those not exactly zero in the last weights"),
    "flops_or_macs": (int, "Forward multiply-accumulates for one image, of the stock model"),
    "model_size_mb": (float, "Parameters and buffers, in MiB"),
    "run_id": (str, "Unique name of the run and its folder"),
    "seed": (int, "Seed of the start weights, order and augmentation"),
    "epochs_run": (int, "Epochs trained"),
    "device": (str, "cpu, cuda or mps"),
    "engine": (str, "fast or stock"),
    "precision": (str, "The dtype really used for matrix products"),
    "gpu_energy_j": (float, "GPU energy, before PUE"),
    "cpu_energy_j": (float, "CPU energy, before PUE"),
    "ram_energy_j": (float, "RAM energy, before PUE"),
    "energy_source": (str, "How each part of the total was read; says estimated if any part was"),
    "carbon_intensity_g_per_kwh": (float, "Grams of CO2-equivalent for a kWh"),
    "train_energy_j": (float, "Energy of the training steps alone"),
    "cpu_time_sec": (float, "CPU time of the process and its children in the window"),
    "peak_ram_mb": (float, "Peak resident memory of the process and its children, in MiB"),
    "inactive_techniques": (str, "Switched on, but did nothing; joined by +"),
    "resumed_from_epoch": (int, "Epochs that were complete at the last resume"),
    "active_techniques": (str, "Switched on, and acted; joined by +"),
    "peak_vram_nvml_mb": (float, "Peak memory of the whole card as NVML sees it, in MiB"),
    "train_time_sec": (float, "Wall time of the training steps alone"),
    "best_val_accuracy": (float, "Validation accuracy of the best epoch"),
    "best_epoch": (int, "The epoch that was best on validation, from 1"),
    "stopped_by": (str, "The budget or target that ended the run, maybe within its last epoch"),
    "epochs": (int, "Epochs allowed"),
    "batch_size": (int, "Images a batch"),
    "lr": (float, "Peak learning rate of the first optimiser"),
    "train_images": (int, "Images trained on"),
    "hardware": (str, "The processor, with its thread count if it is a CPU"),
    "pue": (float, "Power usage effectiveness applied to the total"),
    "other_load_cores": (float, "Mean cores that other work kept busy during the run"),
    "warnings": (str, "A misleading split, a broken meter, a busy machine or a shared counter"),
    "config_key": (str, "Hash of all that affects the result or its cost"),
    "ranks": (int, "Processes that trained together"),
    "nodes": (int, "Nodes that they ran on"),
    "packed_bytes": (int, "Of a MAX78000 network: weights at their bit widths, and biases"),
    "turn_group": (str, "Names the runs that took turns with one another"),
    "paused_sec": (float, "Time suspended from outside, which no other figure includes"),
    "loss": (float, "The loss that someone's own code gave as its result; lower is better"),
    "perplexity": (float, "The perplexity that it gave; lower is better"),
    "gpu_utilization": (float, "Share of the time (0 to 1) in which the GPU ran a kernel"),
    "gpu_temperature_c": (float, "The GPU's mean temperature"),
    "gpu_clock_mhz": (float, "Its mean clock while it was not idle"),
    "gpu_throttled_share": (float, "Share of the time in which power or heat held its clock down"),
    "gpu_idle_watts": (float, "Its power at rest, just before the run"),
    "trained_samples": (int, "Images or other samples trained on, counted again in each epoch"),
    "trained_tokens": (int, "Tokens trained on, where the trainer or the code counted them"),
    "energy_per_sample_j": (float, "Total energy over the samples trained on"),
    "energy_per_token_j": (float, "Total energy over the tokens trained on"),
}
PUBLISHED = {name: kind for name, (kind, _) in list(COLUMNS.items())[:16]}


def hardware_name(hardware: dict[str, Any]) -> str | None:
    name = hardware.get("gpu") or hardware.get("cpu")
    if (threads := hardware.get("threads")) and not hardware.get("gpu"):
        name = f"{name}, {counted(threads, 'thread')}"
    if "gpus" in hardware:
        name = f"{name} × {hardware['gpus']} cards"
    return f"{name} × {hardware['ranks']} ranks" if "ranks" in hardware else name


def set_up(record: Record) -> str:
    """What a run trains, where, and how it is metered."""
    device = f"{record.hardware.get('device')} ({hardware_name(record.hardware)})"
    return (
        f"{record.model_name} on {record.dataset_name} | {device}, {record.engine} engine | "
        f"energy {record.energy.source}"
    )


def per_unit(joules: float | None, count: float | None) -> float | None:
    return joules / count if joules is not None and count else None


def row(record: Record) -> dict[str, Any]:
    train, totals = record.config.get("train", {}), record.totals
    resumes = [interruption.resumed_from_epoch for interruption in record.interruptions]
    flags = {"other load": record.disturbed, "shared counter": record.overlapped}
    flagged = [flag for flag in flags if flags[flag]]
    values = {
        **vars(record),
        **vars(record.totals),
        **vars(record.energy),
        **{f"gpu_{name}": value for name, value in vars(record.gpu_state or GpuState()).items()},
        **{key: train.get(key) for key in ("epochs", "batch_size", "lr")},
        **({"lr": record.optimizers[0].lr} if record.optimizers else {}),
        "device": record.hardware.get("device"),
        "hardware": hardware_name(record.hardware),
        "train_images": record.data.get("train_images"),
        "energy_per_sample_j": per_unit(totals.total_energy_j, totals.trained_samples),
        "energy_per_token_j": per_unit(totals.total_energy_j, totals.trained_tokens),
        "energy_source": record.energy.source,
        "active_techniques": "+".join(n for n, e in record.techniques.items() if e.acted),
        "inactive_techniques": "+".join(n for n, e in record.techniques.items() if not e.acted),
        "resumed_from_epoch": resumes[-1] if resumes else None,
        "warnings": "; ".join(record.data_warnings + record.energy.warnings + flagged),
        **{key: record.hardware.get(key, 1) for key in ("ranks", "nodes")},
    }
    return {name: None if values[name] == "" else values[name] for name in COLUMNS}
