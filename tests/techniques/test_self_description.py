"""A technique describes itself, and nothing outside it knows its name."""

import re
import shutil
import subprocess
import sys
from itertools import pairwise

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from e2am import Technique
from e2am.runs.failures import out_of_memory
from e2am.runs.job import JobBuilder
from e2am.techniques import BUILT_IN, built_in
from e2am.techniques.alt_flip import AltFlip
from e2am.training.hooks import Description
from tests.support.runs import NEEDS, ROOT, build_trainer, config, on, save_pretrained

SOURCES = {
    path.relative_to(ROOT / "e2am").as_posix(): path.read_text("utf-8")
    for path in ROOT.glob("e2am/**/*.py")
}
ORDINARY_WORDS = {"cache", "compile", "grow", "resize"}
# Files in which the same word means something else.
HOMONYMS = {
    # The words in the names of variants, in anyone's table.
    "audit/names.py": {"cache", "amp", "grad_accum", "adaptive_lr", "l1", "eag"},
    "audit/rules.py": {"amp", "l1", "eag"},
    # The names of variants that a release stored, such as green_no_muon.
    "results/commands.py": {"alt_flip", "identity_init", "muon", "whiten"},
    # Names of accounts and machines that identify nobody.
    "results/private_names.py": {"cache", "amp", "muon"},
    # A kind of checkpoint, also from other tools.
    "edge/checkpoint.py": {"qat"},
    "edge/restore.py": {"qat"},
    "commands/quantize.py": {"qat"},
    # Examples of what a user types.
    "commands/train.py": {"cache"},
    "overrides/config_files.py": {"cache"},
    "integrations/lightning.py": {"amp"},
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_no_other_source_file_knows_its_name(name):
    pattern = rf"""["'`\[]{name}["'`\]]|techniques(\.| import .*\b){name}\b"""
    if name not in ORDINARY_WORDS:
        pattern += rf"|(?<![\w.&])({name}|{BUILT_IN[name]})\b"
    knowing = {path for path, text in SOURCES.items() if re.search(pattern, text)}
    homonyms = {path for path, names in HOMONYMS.items() if name in names}
    assert knowing - homonyms - {f"techniques/{name}.py"} == {"techniques/__init__.py"}


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.append((operator, [getattr(arg, "shape", None) for arg in args]))
        return operator(*args, **kwargs or {})


def traced_steps(trainer, technique):
    """For each batch, the signature, and the forward pass with the gradients that it needs."""
    training, steps = trainer.training, []

    def forward(images):
        with Operations() as operations:
            logits = training.model(images)
        trained = [parameter.requires_grad for parameter in training.model.parameters()]
        steps.append((technique.work_signature(), (operations.seen, trained)))
        return logits

    training.forward = forward
    trainer.fit()
    return steps


@pytest.mark.parametrize(
    "name",
    [
        name
        if "work_follows" in vars(built_in(name))
        else pytest.param(name, marks=pytest.mark.slow)
        for name in BUILT_IN
    ],
)
def test_its_signature_changes_exactly_when_the_work_does(name):
    save_pretrained()
    trainer = build_trainer(*on(name), *NEEDS.get(name, []), "engine=stock")
    technique = trainer.training.techniques.get(name) or pytest.skip("not on this hardware")
    signatures, work = zip(*traced_steps(trainer, technique), strict=True)
    changed = [before != after for before, after in pairwise(work)]
    assert [hash(before) != hash(after) for before, after in pairwise(signatures)] == changed
    assert any(changed) == bool(technique.work_follows)


@pytest.mark.parametrize("base", [Technique, AltFlip])
def test_a_users_technique_may_change_every_step_unless_it_says_otherwise(base):
    class Silent(base):
        pass

    class Steady(base):
        work_follows = ()

    silent, steady = Silent(), Steady()
    assert set(silent.work_follows) == {"share", "epoch"}
    assert silent.work_signature() != silent.work_signature()
    assert steady.work_signature() == steady.work_signature()


@pytest.mark.parametrize("name", [*BUILT_IN, "os"])
def test_a_record_may_lack_any_setting_or_name_an_unknown_technique(name):
    assert isinstance(built_in(name).describe({}, {}), Description)


def test_a_cache_declares_the_bytes_of_all_splits():
    job = JobBuilder().build(config(*on("cache")))
    declared = job.techniques["cache"].memory_bytes(job.dataset)
    assert declared == (96 + 40 + 40) * 32 * 32 * 3


def test_the_techniques_advise_when_memory_runs_out():
    message = str(out_of_memory(16))
    assert "techniques.cache.place=disk" in message and "techniques.grad_accum" in message


@pytest.mark.parametrize(
    ("runs", "loaded"),
    [("ablation/runs/*M0_*", []), pytest.param("green/runs/*", ["torch"], marks=pytest.mark.slow)],
)
def test_a_report_loads_torch_only_for_runs_with_techniques(runs, loaded, tmp_path):
    for folder in (ROOT / "results").glob(runs):
        shutil.copytree(folder, tmp_path / "some/runs" / folder.name)
    code = "from e2am.commands import report; report.main(['some', '--json', '--out', 'out'])"
    code += "; import sys; print(sorted({'torch', 'timm'} & set(sys.modules)))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1:] == [str(loaded)], done.stderr
