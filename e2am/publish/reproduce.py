"""A card's commands, and what a stranger needs beside them."""

from collections.abc import Iterator

from e2am.common import environment
from e2am.common.overrides import key_of
from e2am.common.paths import HOME, config_file
from e2am.common.settings import flatten
from e2am.common.text_table import one_line
from e2am.report.formats import markdown_text
from e2am.results import defaults, stand_ins
from e2am.results.commands import repeating
from e2am.results.identity import techniques_on
from e2am.results.record import Kind, Record

# Their code is installed with e2am, or with one of its extras.
_LIBRARIES = ("e2am", "timm", "torch", "torchvision", "transformers")


def section(records: list[Record]) -> list[str]:
    """Its blocks of Markdown."""
    records = [record for record in records if record.finished]
    versions = sorted({f"{k} {v}" for record in records for k, v in record.versions.items()})
    blocks = [f"These runs were made with {markdown_text(', '.join(versions))}."]
    if commands := repeating(records):
        blocks.append("\n".join(f"    {one_line(command)}" for command in commands))
    if needs := list(dict.fromkeys(need for record in records for need in _needs(record))):
        blocks.append("To repeat them, you need from their author:")
        blocks.append("\n".join(f"- {markdown_text(need)}" for need in needs))
    return blocks


def _needs(record: Record) -> Iterator[str]:
    if record.command and record.command.arguments:
        yield "the programs and files that the commands name"
    elif record.kind is Kind.COMMAND:
        yield "the commands, which are withheld unless the export is made with --with-commands"
    elif record.kind is not Kind.TRAINER:
        yield f"the code that trained {record.model_name}, which no e2am command repeats"
    else:
        yield from (f"the file {path}" for path in record.config_files or _config_files(record))
        yield from _code_and_data(record)
        in_use = record.config | {"techniques": techniques_on(record)}
        for key, value in flatten(in_use).items():
            if stand_ins.PATTERN.search(str(value)):
                yield f"the value of {key}, which is withheld"
        for text in record.overrides:
            if stand_ins.PATTERN.search(text):
                yield "each value that the commands give as withheld"
        for name in environment.variables_in(record.overrides):
            yield f"the value of the environment variable {name}"


def _config_files(record: Record) -> Iterator[str]:
    """For a record that lists none: those that its command chooses, and that e2am lacks."""
    for text in record.overrides:
        group, choice = key_of(text).partition("@")[0], text.partition("=")[2].strip("'\"")
        is_setting = "." in group or not isinstance(record.config.get(group, {}), dict)
        if is_setting or group in defaults.as_written() or text.startswith("~") or "{" in choice:
            continue
        for name in choice.strip("[]").split(","):
            path = config_file(group, name.strip())
            if not (HOME / path).is_file():
                yield f"{path}, and any config file that it includes"


def _code_and_data(record: Record) -> Iterator[str]:
    targets = [entry.get("_target_") for entry in techniques_on(record).values()]
    for target in filter(None, [(record.config.get("model") or {}).get("factory"), *targets]):
        if target.partition(".")[0] not in _LIBRARIES:
            yield f"the Python code of {target}"
    if (record.config.get("data") or {}).get("name") == "folder":
        yield f"the images of {record.dataset_name}, in the folder that YOUR_COPY stands for"
