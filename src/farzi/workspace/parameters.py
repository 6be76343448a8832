"""Reading `params.yaml` and the presets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from farzi.config.tree import Config
from farzi.errors import FarziError, require


def parse_yaml(text: str, where: str) -> Any:
    """Parse YAML as DVC does, and name `where` in any error."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise FarziError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a file that holds sections of settings."""
    require(path.is_file(), f"{path} is missing. Go to a workspace, or make one with `farzi init`.")
    content = parse_yaml(path.read_text(encoding="utf-8-sig", errors="replace"), str(path))
    require(isinstance(content, dict), f"{path} must hold sections of settings.")
    return dict(content)


def config_of(content: Mapping[str, Any], where: str) -> Config:
    """Check the settings, and name the first wrong key."""
    try:
        return Config.of(content)
    except FarziError as error:
        raise FarziError(f"{where}: {error}") from None


def load_config(path: Path) -> Config:
    """Read and check a `params.yaml`."""
    return config_of(read_yaml(path), str(path))
