"""The schema of run.json. docs/results.md describes it."""

import json
from datetime import datetime, timezone
from enum import Enum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from e2am.energy.gpu_state import GpuState
from e2am.energy.readers import ESTIMATED

FORMAT_VERSION = 1
# Other work above both of these marks a run as disturbed: in cores, and as a share of all cores.
BUSY_CORES, BUSY_SHARE = 0.25, 0.1
# In place of the name of a model or a data set that nobody gave.
UNSTATED = "unstated"
# The groups of the runs of `e2am compare`, and of those read from CodeCarbon's files.
COMMANDS, IMPORTED = "commands", "codecarbon"
# The phases of a command under --start, and the window in which a user's code does inference.
START_UP, WORK, INFERENCE = "start-up", "work", "inference"

Status = Literal["running", "interrupted", "failed", "diverged", "completed"]
Objective = Literal["energy_to_target", "time_to_target", "val_error", "val_loss"]


class Kind(str, Enum):
    """What did a run's work."""

    TRAINER = "trainer"  # e2am's, so the record has a whole config.
    COMMAND = "command"  # A shell command under `e2am compare`.
    USER_CODE = "user_code"  # A loop in an `e2am.Meter`, or a framework's trainer with a callback.
    IMPORTED = "imported"  # A row of a CodeCarbon file.


class UnreadableRecord(ValueError):
    """It is damaged, or has a newer format. The message is a short reason."""


class _Part(BaseModel):
    # A later release may add fields without a new format version, and they must survive here.
    model_config = ConfigDict(extra="allow", allow_inf_nan=False, protected_namespaces=())


class Totals(_Part):
    """The run's figures. `table.COLUMNS` gives their meanings."""

    best_accuracy: float | None = None
    final_accuracy: float | None = None
    final_f1_score: float | None = None
    best_val_accuracy: float | None = None
    best_epoch: int | None = None
    epochs_run: int | None = None
    stopped_by: str | None = None
    total_energy_j: float | None = None
    total_energy_kwh: float | None = None
    total_time_sec: float | None = None
    total_co2_kg: float | None = None
    gpu_energy_j: float | None = None
    cpu_energy_j: float | None = None
    ram_energy_j: float | None = None
    train_energy_j: float | None = None
    train_time_sec: float | None = None
    cpu_time_sec: float | None = None
    paused_sec: float | None = None
    peak_vram_mb: float | None = None
    peak_vram_nvml_mb: float | None = None
    peak_ram_mb: float | None = None
    other_load_cores: float | None = None
    other_gpu_processes: int | None = None
    num_parameters: int | None = None
    nonzero_parameters: int | None = None
    flops_or_macs: int | None = None
    model_size_mb: float | None = None
    packed_bytes: int | None = None
    loss: float | None = None
    perplexity: float | None = None
    trained_samples: int | None = None
    trained_tokens: int | None = None
    # Those that a user's code made in its window `inference`.
    inferences: int | None = None


class Span(_Part):
    """A stretch of reading hardware counters, in seconds since 1970."""

    began: float
    ended: float
    counters: list[str]
    turn_group: str | None = None
    # Those of them on which another run's work is not charged to this one.
    billed_by_share: list[str] = []


class GpuReading(_Part):
    """One card during a compared command, whether or not the command used it."""

    counter: str | None
    name: str
    method: str
    energy_j: float | None
    counted: bool
    # The part of `energy_j` before the line of --start.
    start_up_energy_j: float | None = None


class Energy(_Part):
    source: str = ""
    # What it was as the run began, if a counter failed later.
    first_source: str | None = None
    carbon_intensity_g_per_kwh: float | None = None
    country: str | None = None
    region: str | None = None
    pue: float = 1.0
    warnings: list[str] = []
    spans: list[Span] = []
    gpus: list[GpuReading] = []

    @property
    def estimated(self) -> bool:
        """In any of its parts."""
        return ESTIMATED in self.methods.values()

    @property
    def methods(self) -> dict[str, str]:
        """By component, from the `component:method` parts that `source` stores."""
        pairs = [part.partition(":")[::2] for part in self.source.split("+")]
        # Where machines differ, a component counts as estimated if it is on any of them.
        return dict(pairs) | {name: method for name, method in pairs if method == ESTIMATED}


class Evidence(_Part):
    """Whether a technique did anything. Its own figures are further fields."""

    acted: bool


class Optimizer(_Part):
    name: str
    lr: float


class Search(_Part):
    """A search that a run was a trial of."""

    name: str
    objective: str


class Look(_Part):
    """A number of seeds at which a study is judged, and that look's part of the 5%."""

    seeds: int = Field(ge=2)
    alpha: float = Field(gt=0, lt=1)


class Interruption(_Part):
    """Costs that an unbroken run would not have had. They are no part of the totals."""

    resumed_from_epoch: int
    lost: dict[str, float | None]
    restart: dict[str, float | None]
    # The run's time up to the checkpoint that it resumed from.
    kept_time_sec: float | None = None
    # The same for the runs of a group that were resumed together.
    resumed_with: str | None = None


class Command(_Part):
    """What `e2am compare` ran."""

    # As typed, with its placeholders; and the same of the command that it is compared with.
    template: str
    baseline: str
    # The name given to the template, or else the template.
    label: str
    params: dict[str, str] = {}
    # Each file that it names and does not itself write, with a hash of its contents.
    files: list[tuple[str, str]] = []
    # The same for all seeds of a variant, until something that it may depend on changes.
    version: str = ""
    # Whether the version has a manifest in `.code/`. If not, only `files` is known of it.
    has_manifest: bool = False
    # Whether its code was edited after that manifest was taken, and before the run was over.
    edited: bool = False
    # The pattern of --quality that its figures were read with.
    quality: str | None = None
    # The pattern of --start. Runs that were split in other ways, or in none, are kept apart.
    start: str | None = None
    # Those of `e2am compare` itself.
    arguments: list[str] = []
    # False under --no-turns. A command that waits costs less in turns, so the two are kept apart.
    turns: bool = True
    # Under --git: the baseline's commit, a plus sign, and a digest of the working tree.
    git_state: str | None = None


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


class Record(_Part):
    format_version: int = FORMAT_VERSION
    run_id: str = Field(pattern=r"^\w[\w.-]*$")
    config_key: str = ""
    status: Status = "running"
    error: str | None = None
    started_at: str = Field(default_factory=now)
    finished_at: str | None = None
    model_name: str
    dataset_name: str
    method_group: str
    variant_name: str
    seed: int | None = None
    # The name of the runs that took turns with one another.
    turn_group: str | None = None
    # It only repeats a reference for another run's sake, and has no row.
    control: bool = False
    # Without turns: the keys of the compared runs that were to come after it, for its seed.
    followed_by: list[str] = []
    # Whether OpenMP's idle threads slept. That changes the cost, though not the result.
    passive_waits: bool = False
    # Its place among the jobs of its command, in the order in which the values were given.
    position: int | None = None
    searches: list[Search] = []
    # The plan of a study that ran until it was decided.
    looks: list[Look] = []
    engine: str | None = None
    engine_revision: int | None = None
    precision: str | None = None
    # On a CUDA device, whether TF32 and deterministic kernels were really in effect.
    kernels: dict[str, bool | str] | None = None
    config: dict[str, Any] = {}
    overrides: list[str] = []
    # The user's own config files that it was composed from.
    config_files: list[str] = []
    # By `model` or `techniques.NAME`, a hash of the user's own code and files that it reaches.
    code: dict[str, str] = {}
    data: dict[str, Any] = {}
    # In the order of the model's outputs.
    class_names: list[str] | None = None
    # Why an accuracy on these splits may mislead.
    data_warnings: list[str] = []
    # The class and the peak learning rate of each optimiser that was really used.
    optimizers: list[Optimizer] = []
    hardware: dict[str, Any] = {}
    versions: dict[str, str] = {}
    energy: Energy = Energy()
    gpu_state: GpuState | None = None
    totals: Totals = Totals()
    phases: dict[str, dict[str, float | None]] = {}
    # By each of a Meter's windows, whether it ever opened while another was open.
    nested_windows: dict[str, bool] = {}
    # The part of the totals that another run spent, from whose checkpoint this one went on.
    inherited: dict[str, float | None] | None = None
    # The cost of testing the best weights, if they were not the last. It is no part of the totals.
    second_test: dict[str, float | None] | None = None
    techniques: dict[str, Evidence] = {}
    interruptions: list[Interruption] = []
    command: Command | None = None
    overlapped: bool = Field(default=False, exclude=True)
    # It is a row of a CodeCarbon file. Its seed is only the row's number, and pairs nothing.
    imported: bool = Field(default=False, exclude=True)

    def set_totals(self, **totals: Any) -> None:
        """Unlike an assignment, it checks them."""
        self.totals = Totals(**{**vars(self.totals), **totals})

    @property
    def kind(self) -> Kind:
        if self.imported:
            return Kind.IMPORTED
        if self.command:
            return Kind.COMMAND
        return Kind.TRAINER if self.engine else Kind.USER_CODE

    @property
    def has_windows(self) -> bool:
        """Whether its `phases` are a user's windows, which need not add up to its total."""
        by_callback = bool({"transformers", "lightning"} & self.versions.keys())
        return self.kind is Kind.USER_CODE and not by_callback

    @property
    def finished(self) -> bool:
        """Running it again would add nothing: a divergence repeats as surely as a result."""
        return self.status in ("completed", "diverged")

    @property
    def has_row(self) -> bool:
        return self.status == "completed" and not self.control

    @property
    def busy_cores(self) -> float:
        """The other work above which this machine counts as busy."""
        cores = self.hardware.get("cpu_count", 0) * self.hardware.get("nodes", 1)
        return max(BUSY_CORES, BUSY_SHARE * cores)

    @property
    def disturbed(self) -> bool:
        is_busy = (self.totals.other_load_cores or 0) > self.busy_cores
        return is_busy or bool(self.totals.other_gpu_processes)

    @property
    def billed_two_tests(self) -> bool:
        """Before `second_test` was stored, testing the best weights was part of the totals."""
        best_was_last = self.totals.best_epoch in (None, self.totals.epochs_run)
        return self.kind is Kind.TRAINER and not best_was_last and self.second_test is None


def parse(text: str | bytes) -> Record:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError):
        raise UnreadableRecord("it is damaged (not JSON)") from None
    version = values.get("format_version") if isinstance(values, dict) else None
    if not isinstance(version, int):
        raise UnreadableRecord("it is damaged (no format_version)")
    if version > FORMAT_VERSION:
        raise UnreadableRecord(f"it has format {version}, from a newer e2am; upgrade to read it")
    try:
        return Record.model_validate(values)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise UnreadableRecord(f"it is damaged (at {where})") from None
