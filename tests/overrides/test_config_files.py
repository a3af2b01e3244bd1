from pathlib import Path

import pytest

from e2am.common.errors import UserError
from e2am.overrides import compose
from tests.support.runs import config

BODY = "variant:\n  name: mine\n  techniques: [cache]\ntrain:\n  weight_decay: 0.01\n"
HEADER = "# @package _global_\n"
FORMS = {
    "clean": (HEADER + BODY).encode(),
    "a BOM and CRLF": (HEADER + BODY).replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": (HEADER + BODY).encode("utf-16"),
    "cp1252": (HEADER + BODY + "# café\n").encode("cp1252"),
    "a comment first": ("# my variant\n" + HEADER + BODY).encode(),
    "a document marker": ("---\n" + HEADER + BODY).encode(),
    "no header": BODY.encode(),
    "short, with more": b"techniques: [cache]\ntrain:\n  weight_decay: 0.01\n",
    "short, with a header": (HEADER + "techniques: [cache]\ntrain: {weight_decay: 0.01}").encode(),
    "no name": BODY.replace("  name: mine\n", "").encode(),
}


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


@pytest.mark.parametrize("form", FORMS)
def test_a_variant_as_people_save_it(form):
    save("conf/variant/mine." + ("yml" if form == "no header" else "yaml"), FORMS[form])
    settings = config("+variant=mine")
    assert settings.label() == ("custom", "mine") and settings.train.weight_decay == 0.01
    assert settings.enabled() == ["cache"] and "mine" in compose.options("variant")


def test_a_study_needs_no_header_and_a_short_variant_no_name():
    save("conf/variant/short.yaml", b"techniques: [l1]\n")
    save("experiments/mine.yml", b"hydra:\n  sweeper:\n    params:\n      seed: 4,5\n")
    assert len(compose.expand(["+experiment=mine"])[0]) == 2
    assert config("+variant=short").label() == ("custom", "short")


@pytest.mark.parametrize("parent", ["C1_cache", "green"])
def test_a_variant_that_builds_on_another_has_its_own_name(parent):
    save(
        "conf/variant/mine.yaml",
        f"defaults: [{parent}, _self_]\ntrain: {{weight_decay: 0.5}}".encode(),
    )
    settings = config("+variant=mine")
    assert (settings.label()[1], settings.train.weight_decay) == ("mine", 0.5)
    assert settings.enabled() == config(f"+variant={parent}").enabled()


@pytest.mark.parametrize(("line", "name"), [("", "mine"), ("name: C1_cache\n", "C1_cache")])
def test_a_short_variant_takes_its_parents_name_only_if_it_says_so(line, name):
    save("conf/variant/mine.yaml", f"defaults: [C1_cache, _self_]\n{line}".encode())
    assert config("+variant=mine").label()[1] == name


def test_your_variant_replaces_ours_but_another_programs_files_do_not(caplog):
    save("conf/variant/green.yaml", FORMS["clean"])
    save("conf/model/resnet50.yaml", b"depth: 50\n")
    save("conf/config.yaml", b"other: program\n")
    assert config("+variant=green").enabled() == ["cache"] and "in its place" in caplog.text
    assert compose.requests([["model=resnet50"]])[0].config["model"]["name"] == "resnet50"
    assert "rename yours" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"variant:\n\tname: x\n", "line 2.*not tabs"), (b"- cache\n", "should hold settings")],
)
def test_a_broken_file_is_named(content, cause):
    save("conf/variant/bad.yaml", content)
    with pytest.raises(UserError, match=f"bad.yaml.*{cause}"):
        config("+variant=bad")
