"""Gathers settings from a TOML file, then the environment, then flags. The last one wins."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from smcbandit.service.config.settings import Settings
from smcbandit.transport.secrets import SECRETS
from smcbandit.wire import strict
from smcbandit.wire.durations import Duration
from smcbandit.wire.inputs import Input
from smcbandit.wire.layers import overlay
from smcbandit.wire.spec import Spec, parse_spec

PREFIX = "SMCBANDIT_"
# The settings file, the tests' own, and what Kubernetes sets for a Service named smcbandit.
_NOT_SETTINGS = re.compile(r"CONFIG|DATA|TEST_.*|(.*_)?(SERVICE_HOST|SERVICE_PORT|PORT)(_.*)?")


def defaults(section: Struct | None = None, path: str = "") -> dict[str, object]:
    """Each setting that a variable or a flag can give, by its dotted key."""
    section = section or Settings()
    found: dict[str, object] = {}
    for name in section.__struct_fields__:
        value = getattr(section, name)
        if isinstance(value, str | int):
            found[path + name] = value
        elif isinstance(value, Struct) and not isinstance(value, Spec):
            found |= defaults(value, f"{path}{name}.")
    return found


def load_settings(
    file: Path | None, environment: Mapping[str, str], flags: Mapping[str, str]
) -> Settings:
    """Raises a ValueError that names the key at fault."""
    data = read_table(file) if file else {}
    known = defaults()
    _refuse_secrets({*flags, *(f"{own}.{name}" for own in SECRETS for name in _table(data, own))})
    for key, text in (_from_environment(environment) | dict(flags)).items():
        if key.startswith(("default_spec", "specs.")) or key.split(".")[1:2] in (
            ["fields"],
            ["where"],
        ):
            raise ValueError(f"`{key}` can be set only in the settings file")
        if key not in known:
            raise strict.unknown("setting", key, known)
        section, _, name = key.rpartition(".")
        is_number = type(known[key]) is int and re.fullmatch(r"-?\d+(_\d+)*", text.strip())
        (_table(data, section) if section else data)[name] = int(text) if is_number else text
    _inherit(data)
    # One by one, because msgspec's message would not say which campaign is at fault.
    parse_spec(_table(data, "default_spec"), path="default_spec.")
    for campaign_id, spec in data["specs"].items():
        parse_spec(spec, path=f"specs.{campaign_id}.")
    return strict.convert(data, Settings, dec_hook=lambda _, text: Duration.parse(text))


def read_table(file: Path) -> dict[str, Any]:
    """TOML, or JSON if the file's name says so."""
    kind = "JSON" if file.suffix.lower() == ".json" else "TOML"
    try:
        text = file.read_text(encoding="utf-8-sig")
        return msgspec.json.decode(text, type=dict) if kind == "JSON" else tomllib.loads(text)
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, msgspec.DecodeError) as error:
        raise ValueError(f"{file} is not valid {kind}: {error}") from None


def _refuse_secrets(keys: set[str]) -> None:
    """Others can see a command line, and settings files get committed."""
    for key in keys & {f"{own}.{name}" for own, names in SECRETS.items() for name in names}:
        raise ValueError(
            f"give `{key}` in the variable {_variable(key)}, or in a file that `{key}_file` names"
        )


def _variable(key: str) -> str:
    return PREFIX + key.upper().replace(".", "_")


def _from_environment(environment: Mapping[str, str]) -> dict[str, str]:
    keys = {_variable(key): key for key in defaults()}
    for name in environment:
        rest = name.removeprefix(PREFIX)
        if rest != name and name not in keys and not _NOT_SETTINGS.fullmatch(rest):
            raise strict.unknown("variable", name, keys)
    return {key: environment[name] for name, key in keys.items() if environment.get(name)}


def _inherit(data: dict[str, Any]) -> None:
    """Fills in the defaults that depend on other settings."""
    usual = Settings()
    for section, topic in (usual.topics | {str(k): getattr(usual, k) for k in Input}).items():
        inherited = {"topic": topic.topic, "format": data.get("format", topic.format)}
        data[section] = inherited | _table(data, section)
    for section in Input:
        if isinstance(where := data.get(section, {}).get("where"), dict):
            data[section]["where"] = dict(_flattened(where))
    specs = _table(data, "specs")
    for campaign_id in specs:
        specs[campaign_id] = overlay(_table(data, "default_spec"), _table(specs, campaign_id))
    if isinstance(data.get("start_from"), date):  # TOML has times of its own
        data["start_from"] = data["start_from"].isoformat()


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted dotted key as tables within tables. A comparison stays as it is."""
    for key, value in table.items():
        if isinstance(value, dict) and not _is_comparison(value):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _is_comparison(table: dict[str, Any]) -> bool:
    return "not" in table or any(type(table.get(end)) in (int, float) for end in ("min", "max"))


def _table(data: dict[str, Any], name: str) -> dict[str, Any]:
    table = data.setdefault(name, {})
    if not isinstance(table, dict):
        raise ValueError(f"`{name}` must be a table of keys")
    return table
