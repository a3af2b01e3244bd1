"""Check this machine's device and energy meters, in under a minute. Paste it into a bug report."""

from __future__ import annotations

import json
import logging
from dataclasses import asdict
from typing import TYPE_CHECKING

from e2am.commands.flags import Parser
from e2am.common import units
from e2am.report.gpu_wording import describe_gpu_state

if TYPE_CHECKING:
    from e2am.diagnose.doctor import Diagnosis, Source

log = logging.getLogger(__name__)


def _watts(value: float | None) -> str:
    return units.MISSING if value is None else f"{value:.0f} W" if value >= 10 else f"{value:.1f} W"


def _source_lines(source: Source) -> list[str]:
    lines = [": ".join(filter(None, [source.method, source.why]))]
    lines.append(f"idle {_watts(source.idle_watts)}, busy {_watts(source.busy_watts)}")
    if source.tick_ms is not None:
        lines.append(f"the counter ticks every {source.tick_ms:.0f} ms")
    if source.counter_and_power_agree is not None:
        verdict = "agree" if source.counter_and_power_agree else "DISAGREE"
        counter, power = _watts(source.counter_watts), _watts(source.sampled_watts)
        lines.append(f"counter ({counter}) and power ({power}) {verdict}")
    if lost_ms := source.lost_ms_per_reading:
        lines.append(
            f"each reading LOSES {lost_ms:.0f} ms of energy: e2am's totals are about "
            f"{lost_ms / 1000:.0%} low, and lower while another program reads the counter"
        )
    elif lost_ms is not None:
        lines.append("reading the counter often loses nothing")
    if source.cure:
        lines.append(f"for a real reading: {source.cure}")
    return lines


def _sections(diagnosis: Diagnosis) -> dict[str, list[str]]:
    from e2am.results.table import hardware_name

    hardware, noise = diagnosis.hardware, diagnosis.noise
    energy, time = (units.MISSING if g is None else f"{g:.1%}" for g in (noise.energy, noise.time))
    ticks = ""
    if noise.from_ticks > 0.005:
        ticks = f"; the counter's ticks alone give {noise.from_ticks:.1%}, and less in longer runs"
    state = diagnosis.gpu_state
    return {
        "device": [
            f"{hardware['device']} ({hardware_name(hardware)})",
            f"fast 16-bit type: {diagnosis.amp_dtype or 'none'}",
            *([f"at work: {describe_gpu_state(vars(state))}"] if state else []),
        ],
        "host": [
            f"{hardware['cpu']} ({hardware['cpu_features']})",
            f"{diagnosis.usable_cores} of {hardware['cpu_count']} threads usable, "
            f"{units.memory(diagnosis.free_ram_mb)} of {hardware['ram_gib']} GiB of RAM free",
        ],
        **{source.component: _source_lines(source) for source in diagnosis.sources},
        "noise": [
            f"identical runs, one after another, differ by {energy} in energy and {time} in time",
            f"(root mean square, {noise.runs} runs of {noise.run_sec:.1f} s{ticks})",
        ],
        "versions": [f"{name} {text}" for name, text in diagnosis.versions.items() if text],
        "warnings": diagnosis.warnings or ["none"],
    }


def main(argv: list[str]) -> None:
    parser = Parser("doctor", __doc__)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the text")
    args = parser.parse_args(argv)
    log.info("Measuring idle and busy power. This takes about 40 seconds.")

    from e2am.diagnose import doctor

    diagnosis = doctor.examine(args.device)
    if args.json:
        print(json.dumps(asdict(diagnosis), indent=1, default=vars))
        return
    for heading, lines in _sections(diagnosis).items():
        print(f"{heading:<10}" + f"\n{'':<10}".join(lines))
