"""Records as they may be passed on: in an export, in a report, or to a logger's server.

No pattern tells a secret from a word, so all text is withheld but what is listed here. Equal
text gets equal stand-ins, which leaves every grouping, figure and verdict as it was.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from e2am.common.overrides import key_of
from e2am.energy.codecarbon_adapter import intensity_g_per_kwh
from e2am.results import private_names, shared_commands
from e2am.results.builder import run_id_middle
from e2am.results.record import Record
from e2am.results.stand_ins import stand_in
from e2am.results.store import Run

# By their dotted paths in a record: text that e2am wrote itself, or checked against its own lists.
_OURS = re.compile(
    r"""status|started_at|finished_at|turn_group|engine|precision|interruptions\.resumed_with
    |(kernels|hardware|versions|code|energy\.(spans|gpus))\..*|data\.fingerprint|searches\.objective
    |energy\.(source|first_source)|config\..*\.source_hash
    |config\.(device|engine|turns|search\.objective|energy\.scope|data\.crop_border|train\.tf32)""",
    re.VERBOSE,
)
# Text that names things. A path of two parts chooses a config file, as `data=digits` does.
_NAMES = re.compile(
    r"""variant_name|method_group|model_name|dataset_name|optimizers\.name
    |config\.(?!results_dir)[^.]+|config\.variant\..*|config\.optimizer\.name
    |config\.model\.(name|factory|_target_)|config\.techniques\.[^.]+\._target_
    |config\.data\.(name|title|repo|subset|revision)""",
    re.VERBOSE,
)
_HUB_MODEL = re.compile(r"config\.model\.(args\.)?pretrained_model_name_or_path")
_TECHNIQUE = re.compile(r"(?:config\.)?techniques\.([^.]+)\.")
_OUR_STOPS = re.compile(r"(max_(energy_j|co2_g|minutes)|target_accuracy)( \(the meter failed\))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
# These have rules of their own. No figure needs the classes' names, which may be people's.
_APART = {
    **dict.fromkeys(["run_id", "config_key", "overrides", "command", "class_names"], True),
    **{"error": True, "data_warnings": True, "energy": {"warnings"}},
}


def share(
    runs: Iterable[Run], with_commands: bool = False, published: Iterable[Run] = ()
) -> list[Run]:
    """`with_commands` adds what was typed on a command line, and nothing else.

    `published` are the runs of the dataset that these will join.
    """
    runs = list(runs)
    records = [run.record for run in runs]
    listed = shared_commands.listed_values(records, [run.record for run in published])
    typed = {text for r in records for text in _typed_texts(r)} if with_commands else set()
    shared = []
    for record, epochs in runs:
        cleaned = _RecordCleaner(record, typed).cleaned(with_commands)
        if record.command and not with_commands:
            cleaned.command, cleaned.variant_name = shared_commands.withheld(record, listed)
        if cleaned.variant_name != record.variant_name or cleaned.command != record.command:
            cleaned.run_id = _run_id(record, cleaned.variant_name)
        if cleaned.config != record.config or cleaned.command != record.command:
            # It is a plain hash of what was withheld, against which guesses could be tried.
            cleaned.config_key = record.config_key and stand_in(record.config_key)
        columns = {column: _key(column) for column in {name for row in epochs for name in row}}
        shared.append(Run(cleaned, [{columns[k]: v for k, v in row.items()} for row in epochs]))
    return shared


def _run_id(record: Record, variant_name: str) -> str:
    """Its middle holds the variant's name, or a command's scripts and values."""
    time = re.match(r"\d{8}-\d{6}-", record.run_id)
    middle = run_id_middle(variant_name, record.seed)
    return f"{time[0] if time else ''}{middle}-{record.run_id.rpartition('-')[2]}"


def _typed_texts(record: Record) -> list[str]:
    values = [text.partition("=")[2] for text in record.overrides]
    return [word for value in values for word in (value.strip("'\""), *_words(value))]


def _words(value: str) -> list[str]:
    """The items of an override's list or dictionary, without the dictionary's keys."""
    without_keys = re.sub(r"(?<=[{,])\s*[A-Za-z_]\w*\s*:", "", value)
    return [word.strip(" '\"") for word in re.split(r"[\[\]{},]", without_keys)]


def _key(key: str) -> str:
    """A key is a name in the user's code, unless data has been made into keys."""
    return key if _is_plain_key(key) else stand_in(key)


def _window_name(name: str) -> str:
    return stand_in(name) if private_names.is_private(name) else name


@cache
def _is_plain_key(key: str) -> bool:
    is_word = re.fullmatch(r"[\w .@-]{0,60}|\w+/\w+", key)
    return bool(is_word) and not private_names.looks_secret(key)


def without_details(message: str) -> str:
    """e2am's messages quote the user in brackets, in quotation marks, or after `, not`."""
    message = re.sub(r"(?s) ?\(.*\)| '.*'(?!\w)", "", message)
    message = re.sub(r"(?s)^of .*(?=, the first was taken)", "of several metrics", message)
    return re.split(r" \(| '|, not\b", message)[0]


class _RecordCleaner:
    def __init__(self, record: Record, typed: set[str]) -> None:
        self._record, self._typed = record, typed

    def cleaned(self, with_commands: bool) -> Record:
        record = self._record
        values = self._value(record.model_dump(exclude=_APART), "")  # type: ignore[arg-type]
        values["energy"]["warnings"] = list(map(without_details, record.energy.warnings))
        for field in ("phases", "nested_windows") if record.has_windows else ():
            named = getattr(record, field)
            values[field] = {_window_name(name): value for name, value in named.items()}
        values["data_warnings"] = list(map(without_details, record.data_warnings))
        # Any other error is some library's, or the user's own, and may quote anything.
        if record.error and (record.command or record.status == "diverged"):
            values["error"] = without_details(record.error)
        overrides = [text for text in record.overrides if not re.match(r"[+~]*hydra[./]", text)]
        values["overrides"] = overrides if with_commands else list(map(self._override, overrides))
        if record.command and with_commands:
            values["command"] = record.command.model_copy(update={"files": []})
            values["variant_name"] = record.variant_name
        kept = ("run_id", "config_key", "overlapped", "imported")
        return Record.model_validate(values | {name: getattr(record, name) for name in kept})

    def _value(self, value: Any, path: str) -> Any:
        if isinstance(value, dict):
            inside = f"{path}." if path else ""
            return {_key(str(k)): self._value(v, f"{inside}{k}") for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(item, path) for item in value]
        if isinstance(value, str):
            if re.fullmatch(r"techniques\.[^.]+\.reason", path) and self._is_public(value, path):
                return without_details(value)
            return value if self._is_public(value, path) else _stand_in_for(value, path)
        is_setting = path.startswith("config.") and not isinstance(value, bool | None)
        return (
            value if not is_setting or self._is_public(str(value), path) else stand_in(str(value))
        )

    def _is_public(self, text: str, path: str) -> bool:
        if not text or text in self._typed or _OURS.fullmatch(path):
            return True
        if path.startswith("config.") and private_names.is_number(text):
            return not private_names.names_a_secret(path.rpartition(".")[2], text)
        if path == "config.data.revision" and _COMMIT.fullmatch(text):
            return True
        is_file_name = path == "config_files" or (self._record.imported and path == "variant_name")
        if is_file_name and re.fullmatch(r"[\w@.-][\w@. /-]*\.(yaml|csv)", text):
            return not private_names.looks_secret(text)
        # A model that came from a folder has a hash of its files.
        if _NAMES.fullmatch(path) or (_HUB_MODEL.fullmatch(path) and not self._record.code):
            return not private_names.is_private(text)
        if technique := _TECHNIQUE.match(path):
            entry = (self._record.config.get("techniques") or {}).get(technique[1])
            return entry is not None and "_target_" not in entry
        if path == "totals.stopped_by":
            return bool(_OUR_STOPS.fullmatch(text))
        if re.fullmatch(r"(config\.)?energy\.country", path):
            return bool(re.fullmatch("[A-Za-z]{3}", text))
        return bool(re.fullmatch(r"(config\.)?energy\.region", path)) and self._is_region(text)

    def _is_region(self, text: str) -> bool:
        """Beside an intensity of the user's own, a region is never looked up."""
        try:
            intensity_g_per_kwh(self._record.energy.country, text)
        except ValueError:
            return False
        return True

    def _override(self, override: str) -> str:
        """Its key stays, since the keys that were typed decide which settings are the baseline."""
        key, equals, value = override.partition("=")
        name = key_of(key).lstrip("~")
        path, whole = f"config.{name}", value.strip("'\"")
        if value.startswith(("[", "{")):
            # The items of a dictionary are not what its own path stands for.
            words, path = _words(value), f"{path}.item" if "{" in value else path
            has_secret = any(
                private_names.names_a_secret(*pair)
                for pair in re.findall(r"(\w+)\s*:\s*([^,\]}]+)", value)
            )
        else:
            words, has_secret = [whole], False
        plain = r"(?i:true|false|null)|\$\{(oc\.env:\w+|[\w.]+)\}"
        is_public = all(re.fullmatch(plain, w) or self._is_public(w, path) for w in words)
        if not is_public or has_secret:
            value = _stand_in_for(whole, path)
        return f"{key.removesuffix(name)}{'.'.join(map(_key, name.split('.')))}{equals}{value}"


def _stand_in_for(text: str, path: str) -> str:
    """A report takes the variant with `baseline` in its name as the baseline."""
    is_variant = path in ("variant_name", "config.variant", "config.variant.name")
    return (
        f"baseline-{stand_in(text)}"
        if is_variant and "baseline" in text.lower()
        else stand_in(text)
    )
