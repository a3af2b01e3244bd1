"""All that e2am uses of Hydra's internals."""

from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Override


def split_into_jobs(overrides: list[Override]) -> list[list[str]]:
    return BasicSweeper.split_arguments(overrides, None)[0]


class StudyFolder(FileConfigSource):
    """Shows Hydra a folder of studies as the group `experiment`."""

    @staticmethod
    def scheme() -> str:
        return "studies"

    @staticmethod
    def _inside(config_path: str) -> str | None:
        group, _, rest = config_path.partition("/")
        return rest if group == "experiment" else None

    def available(self) -> bool:
        return Path(self.path).is_dir()

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", "experiment")

    def is_config(self, config_path: str) -> bool:
        name = self._inside(config_path)
        return name is not None and super().is_config(name)

    def load_config(self, config_path: str) -> Any:
        return super().load_config(self._inside(config_path) or "")

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if config_path == "":
            return [] if results_filter == ObjectType.CONFIG else ["experiment"]
        studies = sorted(path.stem for path in Path(self.path).glob("*.yaml"))
        return [] if results_filter == ObjectType.GROUP else studies
