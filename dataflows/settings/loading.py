"""Reads a configuration, and says what is wrong with it."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import SettingsError

from dataflows.core.errors import OddwatchError, suggestion
from dataflows.settings.payments import FeatureSettings, RuleSettings
from dataflows.settings.root import Settings
from detectors.classifiers.config import ModelConfig

_TABLES: dict[str, type[BaseModel]] = {"rules": RuleSettings, "features": FeatureSettings}


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, which may start with a byte order mark."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise OddwatchError(f"{path} is not valid TOML in UTF-8: {error}") from None


def load_settings(path: Path | None) -> Settings:
    """Read the file, if any, and the environment. Relative paths start at the file's folder."""
    written = read_toml(path) if path else {}
    # pydantic would take a key such as `_env_file` for one of its options.
    if options := [key for key in written if key.startswith("_")]:
        raise OddwatchError(f"the configuration is not valid:\n  {options[0]}: unknown key")
    try:
        settings = Settings(**written)
    except SettingsError as error:
        raise OddwatchError(f'{error}; write a list as JSON, like ["card"]') from None
    except ValidationError as error:
        problems = "\n".join(f"  {_describe(problem)}" for problem in error.errors())
        raise OddwatchError(f"the configuration is not valid:\n{problems}") from None
    resolved: Settings = _resolve_paths(settings, path.parent) if path else settings
    return resolved


def _resolve_paths(value: Any, folder: Path) -> Any:
    if isinstance(value, BaseModel):
        moved = {key: _resolve_paths(part, folder) for key, part in value}
        return value.model_copy(update={k: v for k, v in moved.items() if v != getattr(value, k)})
    if isinstance(value, dict):
        return {key: _resolve_paths(part, folder) for key, part in value.items()}
    return folder / value if isinstance(value, Path) else value


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"][:2])
    if problem["type"] == "tuple_type":
        return f'{key}: must be a list, such as ["a", "b"]'
    if problem["type"] == "unexpected_keyword_argument":
        option = str(problem["loc"][-1])
        return f"{key}: unknown option {option!r}{suggestion(option, ModelConfig.__annotations__)}"
    if (table := _TABLES.get(str(problem["loc"][:1] and problem["loc"][0]))) and len(
        problem["loc"]
    ) == 3:
        option = str(problem["loc"][2])
        if problem["type"] == "extra_forbidden":
            return f"{key}: unknown key {option!r}{suggestion(option, table.model_fields)}"
        return f"{key}.{option}: {problem['msg']}"
    if problem["type"] == "extra_forbidden" and len(problem["loc"]) > 2:
        return f'{key}: takes text, {{ env = "A" }} or {{ file = "a" }}; quote names with dots'
    if problem["type"] != "extra_forbidden":
        return f"{key}{': ' * bool(key)}{problem['msg'].removeprefix('Value error, ')}"
    sections = Settings.model_fields
    tables = {name: getattr(info.annotation, "model_fields", ()) for name, info in sections.items()}
    keys = [f"{section}.{name}" for section, names in tables.items() for name in names]
    elsewhere = [known for known in keys if known.endswith(f".{problem['loc'][-1]}")]
    hint = suggestion(elsewhere[0], keys) if elsewhere else suggestion(key, [*sections, *keys])
    return f"{key}: unknown key{hint}"
