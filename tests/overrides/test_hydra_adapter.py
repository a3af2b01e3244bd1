"""Each of these fails when Hydra moves what the adapter relies on."""

from pathlib import Path

from hydra.core.object_type import ObjectType

from e2am.overrides import arguments, hydra_adapter


def test_a_sweep_is_split_with_its_first_key_slowest():
    jobs = hydra_adapter.split_into_jobs([arguments.parse("a=1,2"), arguments.parse("b=range(2)")])
    assert jobs == [["a=1", "b=0"], ["a=1", "b=1"], ["a=2", "b=0"], ["a=2", "b=1"]]


def test_a_folder_is_the_group_of_experiments():
    Path("experiments").mkdir()
    Path("experiments/mine.yaml").write_text("seed: 7\n")
    source = hydra_adapter.Home("test", f"e2am://{Path.cwd()}")
    assert source.list("experiment", ObjectType.CONFIG) == ["mine"]
    assert source.load_config("experiment/mine").config == {"seed": 7}
