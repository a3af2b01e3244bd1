"""Nothing that a user typed leaves the machine, and no verdict changes for being withheld."""

import getpass
import hashlib
import json
import random
import socket
import string
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import e2am
from e2am.analysis import cohorts, study
from e2am.commands import compare, export, report
from e2am.common.errors import UserError
from e2am.compare import command_lines
from e2am.overrides import compose
from e2am.report import formats, plots
from e2am.results import private_names, sharing, store
from e2am.results.builder import new_run_id
from e2am.results.record import Command
from tests.support import simulated
from tests.support.runs import train

MINE = """
from dataclasses import dataclass
from torch import nn
import e2am

def net(num_classes, image_size, auth):
    assert auth.endswith("hunter2") or auth.endswith("hunter3")
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * image_size**2, num_classes))

@dataclass
class Echo(e2am.Technique):
    words: list[str]
    fails: bool = False
    def evidence(self, training):
        if self.fails:
            raise RuntimeError(f"refused {self.words}")
        return {"acted": True, "words": self.words}
"""


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """They take most of the time, and draw only the names that the tables have."""
    monkeypatch.setattr(plots, "draw", lambda studies, *_: [{} for _ in studies])


def text_of(*folders):
    paths = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert paths
    return "\n".join(
        str(pq.read_table(path).to_pylist())
        if path.suffix == ".parquet"
        else path.read_bytes().decode(errors="replace")
        for path in paths
    )


def printed_report(capsys, *arguments):
    capsys.readouterr()
    report.main([*arguments, "--json"])
    return capsys.readouterr().out


def findings(printed):
    """For each set, its variants' figures and verdicts, whatever they are called."""
    sets = []
    for found in json.loads(printed, parse_float=lambda text: f"{float(text):.9g}")["sets"]:
        described = []
        for variant in found["variants"]:
            compared = variant["vs_baseline"] or {}
            kept = ("figures", "runs", "seeds", "failed", "diverged", "is_baseline")
            facts = [[variant[key] for key in kept], compared.get("verdict")]
            described.append(json.dumps([*facts, compared.get("energy"), compared.get("quality")]))
        sets.append(sorted(described))
    return sorted(sets)


def unshared_findings(*folders):
    runs, _ = store.load(folders)
    return findings(formats.as_json(formats.Report(study.analyse_all(cohorts.gather(runs)))))


def compared(templates, names=(), params=(), seeds=(0, 1, 2)):
    """The records that `e2am compare` makes of these arguments, each variant 20% dearer."""
    variants = command_lines.variants(templates, list(names), list(params))
    arguments = [*templates, *(f"--param={text}" for text in params)]
    runs = []
    for seed in seeds:
        for position, variant in enumerate(variants):
            command = Command(
                template=variant.template,
                baseline=templates[0],
                label=variant.label,
                params=variant.params,
                files=[(variant.template.split()[-1], "f00d")],
                version=hashlib.sha256(variant.template.encode()).hexdigest()[:6],
                arguments=arguments,
            )
            joules = 100 * 1.2**position * random.Random(f"{seed} {position}").uniform(1, 1.01)
            run = simulated.run(
                variant.name,
                seed,
                joules,
                run_id=new_run_id(f"{variant.label} {variant.params}", seed),
                engine=None,
                config={},
                method_group="commands",
                config_key=hashlib.sha256(f"{variant.name}{seed}".encode()).hexdigest()[:16],
                position=position,
                command=command,
            )
            runs.append(run)
    return runs


def planted_runs(plant):
    """A study of each kind, with a new string wherever a user can type or a program can print."""
    first = f"KEY={plant()} /opt/{plant()}/prog -u bob:{plant()} {{size}} {{one}} {{password}}"
    second = f"curl -H 'Authorization: Bearer {plant()}' 'h/?sig={plant()}' {plant()}/a.csv"
    params = ["size=1,2", f"one={plant()}", f"password={plant()},{plant()}"]
    runs = compared([first, second], params=params)
    runs += compared([f"a {plant()}", f"b {plant()} {{one}}"], ["old", "new"], params[1:2])
    runs[-1].record.status = "failed"
    runs[-1].record.error = f"it ended with status 1 (KeyError: ({plant()}) {plant()})."
    for value in (plant(), plant()):
        args = {"act": value, "nested": {"list": [value], "_target_": plant()}, "depth": 3}
        args |= {"by_file": {f"clients/{plant()}/a.csv": 1}, "pin": 80085}
        mine = {"enabled": True, "_target_": "mine.Echo", "words": [plant()]}
        title, region, column = f"/data/{plant()}", plant(), plant()
        for seed in range(3):
            for variant, joules in (("C0_baseline", 1000), ("C1_cache", 800)):
                run = simulated.run(variant, seed, joules + seed**2, dataset_name=title)
                record = run.record
                record.config["model"] = {"name": "net", "factory": "mine.net", "args": args}
                record.config["optimizer"] = {"name": "sgd", "args": {"kind": value}}
                record.config["data"] = {"name": "folder", "title": title, "label_column": column}
                record.config["energy"] = {"country": region, "region": region}
                record.energy.country = record.energy.region = region
                if variant == "C1_cache":
                    record.config["techniques"]["echo"] = mine
                    said = {"acted": True, "said": plant()}
                    record.techniques["echo"] = record.techniques["cache"].model_validate(said)
                record.overrides = [
                    *(f"+variant={variant}", f"seed={seed}", f"+model.act={value}"),
                    *(f"+model.args={{a:{plant()},b:2}}", f"+model.args.b=[1,'{plant()} x']"),
                    *(f"+model.c=${{oc.env:K,{plant()}}}", f"hydra.sweep.dir={plant()}"),
                    *("+model.pin=80085", "+model.more={pin:80085}"),
                ]
                record.class_names = [plant()]
                record.totals.stopped_by = plant()
                record.energy.warnings = [f"CPU energy cannot be read ('/{plant()}/a b')"]
                record.data_warnings = [
                    f"the run's accuracy should be a number, not '{plant()}",
                    f"no metric's name ends in '{plant()}', as accuracy_metric says",
                    f"of {plant()}, {plant()}, the first was taken; see accuracy_metric",
                ]
                record.__pydantic_extra__["from_a_later_release"] = {"note": plant()}
                runs.append(run)
    for variant, joules in ((f"baseline /home/{plant()}", 50), ("a_first", 40)):
        settings = {"train": {"epochs": 2, "prompt": {"system": ["be " + plant()]}}}
        runs += [
            simulated.run(variant, n, joules + n / 9, engine=None, config=settings, model_name="m")
            for n in range(3)
        ]
    return [*runs, simulated.run("failed", 0, status="failed", error=f"in {plant()}")]


@pytest.mark.parametrize("seed", range(3))
def test_planted_text_is_found_nowhere_and_changes_no_finding(seed, capsys, monkeypatch):
    draw, planted = random.Random(seed), ["80085,", "80085}", "80085 "]

    def plant():
        alphabet = draw.choice([string.ascii_lowercase, string.ascii_letters + string.digits])
        planted.append("q" + "".join(draw.choices(alphabet, k=draw.randint(7, 14))))
        return planted[-1]

    results = simulated.save(planted_runs(plant))
    (results.root / f"runs/20260101-000000-{plant()}-s0-0123456789").mkdir()
    (results.root / f"runs/20260101-000000-{planted[-1]}-s0-0123456789/run.json").write_text("{")
    export.main(["--out", "dataset"])
    report.main([])
    shown = capsys.readouterr().out
    of_results = printed_report(capsys)
    monkeypatch.setenv("XDG_CONFIG_HOME", "a_strangers")
    of_dataset = printed_report(capsys, "dataset")
    everything = shown + of_results + text_of("dataset", "dataset-report", "results/report")
    assert [text for text in planted[3:] if text in everything] == []
    assert not any(f"{mark}{text}" in everything for text in planted[:3] for mark in "=: ")
    assert findings(of_dataset) == findings(of_results) == unshared_findings("results")
    assert len(findings(of_results)) == 5 and '"saves"' in of_dataset and '"costs"' in of_dataset


def test_values_that_tell_variants_apart_stay(capsys):
    models = "model=prajjwal1/bert-tiny,bert-base-uncased"
    simulated.save(compared(["/abs/prog {max_token} {model}"], params=["max_token=64,512", models]))
    export.main(["--out", "dataset"])
    names = pq.read_table("dataset/data/summary.parquet")["variant_name"].to_pylist()
    assert names[0] == "max_token=64 model=prajjwal1/bert-tiny" and len(set(names)) == 4
    assert "/abs/prog" not in text_of("dataset") and "--with-commands" in text_of("dataset")
    capsys.readouterr()
    export.main(["--out", "dataset", "--with-commands"])
    assert "/abs/prog {max_token}" in capsys.readouterr().out.partition("Added")[0]
    assert "    e2am compare '/abs/prog" in Path("dataset/README.md").read_text("utf-8")
    assert findings(printed_report(capsys, "dataset")) == unshared_findings("results")


@pytest.mark.parametrize(
    ("name", "private"),
    [
        *((name, False) for name in simulated.VARIANTS),
        ("AI-Lab-Makerere/beans", False),
        ("hf-hub:timm/resnet18.a1_in1k", False),
        ("meta-llama/Llama-3.2-1B-Instruct", False),
        ("timm/vit_base_patch16_clip_224.laion2b_ft_in12k_in1k", False),
        ("Qwen2ForSequenceClassification", False),
        ("max_token=64 w/o amp", False),
        ("sk-learn-random-forest-baseline", False),
        ("hf_trainer_baseline_fp32", False),
        ("pad_token=eos --max-token 1000000 --opt sgd", False),
        ("-u bob:x", True),
        ("flags=--amp --api-key x", True),
        ("X-Api-Key: x", True),
        ("token=4441234567", True),
        ("hf_" + "a1" * 17, True),
        ("try sk-" + "x" * 30, True),
        ("d41d8cd98f00b204e9800998ecf8427e", True),
        ("api_key=hunter", True),
        ("https://example.org/w?sig=x", True),
        ("local-dir:/models/a", True),
        ("clients/acme/patients", True),
        ("acme/patients.csv", True),
        ("C:\\Users\\x", True),
        ("jdoe_try", True),
        ("on LabBox7", True),
    ],
)
def test_which_names_are_withheld(name, private, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "jdoe")
    monkeypatch.setattr(socket, "gethostname", lambda: "labbox7.example.org")
    assert private_names.is_private(name) == private


def test_public_names_and_e2ams_own_settings_stay():
    record = train("+variant=C6_full_e2am", "energy.country=USA", "energy.region=texas")
    record.config["data"] |= {"repo": "AI-Lab-Makerere/beans", "revision": "a1" * 20}
    record.overrides = ["+variant=C6_full_e2am", "data.repo=AI-Lab-Makerere/beans", "turns=auto"]
    record.overrides += ["techniques.amp.dtype=float16", "data.mean=[0.1, 0.2,1e-3]", "device=cpu"]
    ((shared, _),) = sharing.share([store.Run(record, [])])
    assert shared == record.model_copy(update={"class_names": None})


def test_stand_ins_cannot_be_guessed_and_survive_a_lost_key(capsys, monkeypatch):
    simulated.save(compared(["run a", "run b"], seeds=[0, 1]))
    export.main(["--out", "dataset"])
    first = text_of("dataset")
    monkeypatch.setenv("XDG_CONFIG_HOME", "another_machine")
    export.main(["--out", "other"])
    names = pq.read_table("other/data/runs.parquet")["variant_name"].to_pylist()
    assert len(set(names)) == 2 and not any(name in first for name in names)
    for record in store.Store("results").records():
        assert record.config_key not in first and f'"{record.command.version}"' not in first
    simulated.save(compared(["run a", "run b"], seeds=[2]))
    export.main(["--out", "dataset"])
    assert findings(printed_report(capsys, "dataset")) == unshared_findings("results")
    assert findings(printed_report(capsys, "dataset", "results")) == unshared_findings("results")


@pytest.mark.parametrize("order", [("one", "two"), ("two", "one")])
def test_the_order_of_exports_splits_no_variant(order, capsys):
    simulated.save(compared(["run {n}"], params=["n=a"], seeds=[2, 3]), "one")
    simulated.save(compared(["run {n}"], params=["n=a,b"], seeds=[0, 1]), "two")
    for folder in order:
        export.main([folder, "--out", "dataset"])
    assert findings(printed_report(capsys, "dataset")) == unshared_findings("one", "two")


def test_the_report_of_a_dataset_with_commands_withholds_them_too(capsys):
    simulated.save(compared(["run --key hunter2 {n}"], params=["n=a,b"]))
    export.main(["--out", "dataset", "--with-commands"])
    printed = printed_report(capsys, "dataset")
    assert "hunter2" not in printed and '"name": "n=b"' in printed


def test_the_card_names_a_file_that_replaces_one_of_e2ams():
    Path("conf/variant").mkdir(parents=True)
    Path("conf/variant/C1_cache.yaml").write_text("name: C1_cache\ntechniques: [l1]")
    (request,) = compose.requests([["+variant=C1_cache"]])
    simulated.save([simulated.run("C1_cache", 0, **request.origin())])
    export.main(["--out", "dataset"])
    assert "- the file conf/variant/C1_cache.yaml" in Path("dataset/README.md").read_text("utf-8")


def test_a_report_takes_a_baseline_by_the_name_that_its_user_knows(capsys):
    simulated.save(compared(["run a", "run b"]))
    assert '"saves"' in printed_report(capsys, "--baseline", "run b")
    assert '"name": "run b"' in printed_report(capsys, "--with-commands")


def test_text_from_the_environment_is_not_stored(monkeypatch, users_imports):
    Path("mine.py").write_text(MINE)
    mine = ["+model._target_=mine.net", "+model.auth='Bearer ${oc.env:K}'", "data=digits"]
    mine += ["+techniques.echo={_target_:mine.Echo,enabled:true,words:['${model.auth}']}"]
    mine += ["train.epochs=1", "data.train_limit=50", "data.test_limit=50", "device=cpu"]
    monkeypatch.setenv("K", "hunter2")
    first = e2am.run(*mine)
    assert e2am.run(*mine)["run_id"] == first["run_id"]
    assert e2am.load_model(f"results/runs/{first['run_id']}", trust="mine.net").class_names
    with pytest.raises(UserError, match=r"If you trust it, add trust='mine\.net'$"):
        e2am.load_model(f"results/runs/{first['run_id']}")
    with pytest.raises(RuntimeError, match="refused"):
        e2am.run(*mine, "+techniques.echo.fails=true")
    monkeypatch.setenv("K", "hunter3")
    assert e2am.run(*mine)["run_id"] != first["run_id"]
    with pytest.raises(UserError, match="set K in the environment"):
        e2am.load_model(f"results/runs/{first['run_id']}", trust="mine.net")
    export.main(["--out", "dataset", "--with-commands"])
    for log in Path("results").rglob("train.log"):  # It has whatever the user's code raises.
        log.unlink()
    assert "hunter" not in text_of("results", "dataset")
    assert len(pq.read_table("dataset/data/summary.parquet")) == 2
    card = Path("dataset/README.md").read_text("utf-8")
    assert "- the Python code of mine.net" in card and "the environment variable K" in card


def test_the_card_names_the_files_that_its_command_needs():
    run = simulated.run("C0_baseline", 0)
    run.record.overrides = ["+experiment=demo", "data=digits", "seed=0", "turns=false"]
    run.record.overrides.append("controls=false")
    run.record.config["seed"] = 0
    simulated.save([run])
    export.main(["--out", "built_in"])
    assert "from their author" not in Path("built_in/README.md").read_text("utf-8")
    run.record.overrides = ["+experiment=first", "model=my_net", "+variant=C0_baseline"]
    simulated.save([run])
    export.main(["--out", "mine"])
    lines = Path("mine/README.md").read_text("utf-8").splitlines()
    needed = [line.split()[3] for line in lines if line.startswith("- the file")]
    assert needed == ["experiments/first.yaml,", "conf/model/my_net.yaml,"]


@pytest.mark.slow
def test_a_real_comparison_publishes_none_of_its_command(capsys):
    command = "OPENAI_KEY=hunter2 true --key hunter2 clients/hunter2.csv {password} {max_token}"
    compare.main([command, "--param=password=hunter2", "--param=max_token=64,512", "--seeds=1"])
    export.main(["--out", "dataset"])
    assert "hunter2" not in printed_report(capsys) + text_of("dataset", "results/report")
    assert len(pq.read_table("dataset/data/summary.parquet")) == 2
