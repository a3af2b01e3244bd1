"""The dataset card."""

import re
from contextlib import suppress
from typing import Any

import yaml

from e2am.publish import reproduce
from e2am.report import formats
from e2am.report.sections import Section
from e2am.results.record import Record
from e2am.results.table import COLUMNS

KEPT_MARK = "<!-- e2am rewrites the text above this line, and keeps what you add below it. -->"

_CONFIGS = {
    "runs": "A row for each completed run (the default). Controls are only in `e2am/records.jsonl`",
    "ablation": "A row for each variant, with its means, in the published table's 16 columns",
    "summary": "A row for each variant: means, SDs, changes (as shares) with intervals, verdicts",
    "epochs": "A row for each epoch of each run; `energy_j` is its training steps alone",
}
_USER_CODE = (
    "The meanings below are for e2am's own trainer. In a run of the author's own code, the "
    "quality, seed and batch size are as that code reported them: see the row's `warnings`."
)
_METHOD = """\
Each row of `runs` is one run, with its own seed, and its `energy_source` names the source of each \
part of its energy. Runs with one `turn_group` took short turns on one machine."""
_LIMITS = """\
- A source marked `estimated` is little more than time multiplied by a guess at power.
- A GPU's counter covers the whole card, with anything else that ran there. \
`warnings` marks runs on a busy machine, and runs that shared a counter.
- CO2 is energy times an average intensity, so it is always an estimate.
- Findings hold for the listed hardware, model, data and budget. Few seeds show only large effects.
- Zeros in dense weights save no training energy.
- An empty value was not measured. It is not zero."""


def _front_matter(paths: dict[str, str], old_card: str) -> str:
    """Ours, with whatever the owner has added, such as a licence."""
    values: dict[str, Any] = {"tags": ["e2am", "energy", "ablation", "green-ai"]}
    if match := re.match(r"---\r?\n(.*?)\n---", old_card, re.DOTALL):
        with suppress(yaml.YAMLError, TypeError, ValueError):
            values.update(yaml.safe_load(match[1]))
    values["configs"] = [
        {"config_name": name, "data_files": [{"split": "train", "path": path}]}
        | ({"default": True} if name == "runs" else {})
        for name, path in paths.items()
    ]
    return f"---\n{yaml.safe_dump(values, sort_keys=False, allow_unicode=True)}---"


def write(
    records: list[Record], sections: list[Section], paths: dict[str, str], old_card: str
) -> str:
    blocks = [
        _front_matter(paths, old_card),
        "# Training energy, metered with e2am",
        "The energy, CO2, time, memory and accuracy of training runs, by variant and seed.",
        "| Config | Holds |\n|---|---|\n" + "\n".join(f"| `{n}` | {_CONFIGS[n]} |" for n in paths),
        "`e2am/records.jsonl` has each run's record, with its settings, and `e2am report` reads "
        "it. Text that may be private has a stand-in, such as `withheld-` and ten characters.",
        "## Results",
        # A card's reader has no results folder to add seeds to.
        *(formats.markdown_section(each, 3, "plots/", with_advice=False) for each in sections),
        "## Method",
        _METHOD,
        *map(formats.markdown_text, dict.fromkeys(text for s in sections for text in s.methods)),
        "## Reproduce",
        *reproduce.section(records),
        "## Limits",
        _LIMITS,
        "## Columns of `runs`",
        "The first 16 are named as in the dataset `Shanmuk4622/E2AM_ConvNeXtV2_CIFAR10`.",
        *([] if all(section.study.has_trainer_runs for section in sections) else [_USER_CODE]),
        "| Column | Meaning |\n|---|---|\n"
        + "\n".join(f"| `{name}` | {meaning} |" for name, (_, meaning) in COLUMNS.items()),
        KEPT_MARK,
    ]
    _, marked, kept = old_card.partition(f"\n{KEPT_MARK}")
    if old_card and not marked:  # The owner has rewritten it, so all of it is theirs.
        kept = "\n\n" + re.sub(r"\A---\r?\n.*?\n---\s*", "", old_card, flags=re.DOTALL)
    return "\n\n".join(blocks) + (kept or "\n")
