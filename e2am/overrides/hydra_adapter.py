"""All that e2am uses of Hydra's internals."""

from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Override
from hydra.plugins.config_source import ConfigResult

from e2am.overrides import config_files


def split_into_jobs(overrides: list[Override]) -> list[list[str]]:
    return BasicSweeper.split_arguments(overrides, None)[0]


class Home(FileConfigSource):
    """Shows Hydra the conf/ of a folder, and its experiments/ as the group `experiment`."""

    @staticmethod
    def scheme() -> str:
        return "e2am"

    def available(self) -> bool:
        return Path(self.path).is_dir()

    def is_group(self, config_path: str) -> bool:
        return config_path == "" or config_files.place(Path(self.path), config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return config_files.find(Path(self.path), config_path) is not None

    def load_config(self, config_path: str) -> Any:
        path = config_files.find(Path(self.path), config_path)
        assert path  # Hydra asks only the source that has it.
        config, package = config_files.read(path, config_path)
        header = {"package": package}
        return ConfigResult(self.provider, self.full_path(), config, header)

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        groups, configs = config_files.listed(Path(self.path), config_path)
        by_type = {ObjectType.GROUP: groups, ObjectType.CONFIG: configs}
        return sorted(by_type[results_filter] if results_filter else {*groups, *configs})
