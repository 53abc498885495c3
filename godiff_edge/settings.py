"""Recipes, target profiles and suites: YAML files, shipped or the user's own, checked by pydantic."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from godiff_edge.errors import UserError, suggestion

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000  # Counted with aliases expanded.

_PACKAGE = Path(__file__).parent
# A wheel holds the top-level folders inside the package; a checkout holds them beside it.
_SHIPPED = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent
FOLDER_OF_KIND = {
    "training recipe": "recipes/train",
    "generation recipe": "recipes/generate",
    "target": "export",
    "suite": "benchmarks",
    "ablation": "recipes/ablate",
}


class Settings(BaseModel):
    """Base of everything that a user writes in YAML."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=Settings)


class _Loader(yaml.SafeLoader):
    """Plain values as YAML 1.2 reads them. In PyYAML's 1.1, `1e-4` is text, `010` is 8 and `no` is false."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"({_pattern})\Z"), None)


def shipped(kind: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((_SHIPPED / FOLDER_OF_KIND[kind]).glob("*.yaml"))}


def load_settings(schema: type[S], kind: str, name: str | Path, overrides: Sequence[str] = ()) -> S:
    """Read a shipped name or a YAML file, apply `key.path=value` overrides, and report all errors at once."""
    path = shipped(kind).get(str(name), Path(name))
    if not path.is_file():
        raise UserError(
            f"'{name}' is neither a file nor a shipped {kind}. {suggestion(str(name), shipped(kind))}"
        )
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a {kind}: it must hold 'key: value' lines.")
    for override in overrides:
        _apply(override, values)
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = "".join(f"\n  {_explain(fault, values, schema)}" for fault in error.errors())
        raise UserError(f"The {kind} '{name}' is not valid:{faults}") from None


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a YAML file.")
    return _parse(path.read_bytes(), str(path))


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        _check_nodes(yaml.compose(text, _Loader), origin)
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise UserError(f"{origin} is nested too deeply.") from None


def _check_nodes(root: yaml.Node | None, origin: str) -> None:
    """Refuse repeated keys, of which PyYAML silently keeps the last, and aliases that multiply."""
    pending = [root]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node = pending.pop()
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        raise UserError(
                            f"{origin}, line {key.start_mark.line + 1}: '{key.value}' is set twice."
                        )
                    seen.add(key.value)
                pending += [key, value]
        if len(pending) > MAX_VALUES:
            break
    raise UserError(f"{origin} expands to more than {MAX_VALUES:,} values, the limit for a YAML file.")


def _apply(override: str, values: dict[str, Any]) -> None:
    dotted, equals, text = override.partition("=")
    if not equals or not dotted:
        raise UserError(f"--set takes key=value, such as train.steps=300, not '{override}'.")
    *sections, key = dotted.strip().split(".")
    for section in sections:
        if values.get(section) is None:
            values[section] = {}
        values = values[section]
        if not isinstance(values, dict):
            raise UserError(f"--set {dotted}: '{section}' is a single value and has no keys.")
    values[key] = _parse(text, f"--set {dotted}")


def _explain(fault: ErrorDetails, values: Any, schema: type[Settings]) -> str:
    steps = []
    for step in fault["loc"]:
        # Pydantic also lists which member of a union it tried, which is no key of the user's.
        if isinstance(values, list):
            values = values[step] if isinstance(step, int) and step < len(values) else None
        elif isinstance(values, dict) and step in values:
            values = values[step]
        elif not (fault["type"] == "missing" and step == fault["loc"][-1]):
            continue
        steps.append(str(step))
    key = ".".join(steps)
    if fault["type"] == "extra_forbidden":
        return f"{key}: unknown key. {_nearest_key(key, set(_keys(schema)))}"
    message = fault["msg"].removeprefix("Value error, ")
    if not isinstance(fault["input"], dict):
        message += f" (got {fault['input']!r:.80})"
    return f"{key}: {message}" if key else message


def _nearest_key(key: str, valid: set[str]) -> str:
    section, _, name = key.rpartition(".")
    siblings = {path.rpartition(".")[2] for path in valid if path.rpartition(".")[0] == section} - {name}
    if near := get_close_matches(name, siblings, n=1):
        return f"Did you mean '{key.removesuffix(name)}{near[0]}'?"
    if moved := sorted(path for path in valid - {key} if path.rpartition(".")[2] == name):
        return f"Did you mean '{moved[0]}'?"
    return suggestion(name, siblings) if siblings else suggestion(key, valid - {key})


def _keys(annotation: Any, prefix: str = "") -> Iterator[str]:
    """Every dotted key that a schema accepts."""
    for member in get_args(annotation):
        yield from _keys(member, prefix)
    for name, field in getattr(annotation, "__pydantic_fields__", {}).items():
        yield prefix + name
        yield from _keys(field.annotation, f"{prefix}{name}.")
