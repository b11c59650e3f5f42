"""`berth export` and `berth apply`."""

import json
import sys
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any

from berth import units
from berth.cli import files, options, terminal
from berth.cli.options import File, Json
from berth.cli.previews import Preview
from berth.client import Client
from berth.models import ConfigurationChange, ConfigurationChanges
from berth.replies import Document

_BYTES = ("memory", "gpu_memory")
_SCALES = (2**40, "Ti"), (2**30, "Gi"), (2**20, "Mi")
_WIDEST = 2**30


def export(client: Client, as_json: Json = False) -> None:
    """Print the pools, tenants, banks and operators' node settings as YAML, always in the same order."""
    terminal.show(client.configuration.get(), as_json, _write_yaml)


def apply(
    client: Client,
    file: File,
    prune: Annotated[bool, options.flag("Delete what the file does not list.", "--prune")] = False,
    *,
    preview: Preview,
) -> None:
    """Make the configuration what a file from `berth export` says: all of it, or nothing."""
    applied = client.configuration.apply(files.read_mapping(file), prune=prune, **preview.query)
    preview.show(applied, _describe)


def _write_yaml(configuration: Document) -> None:
    import yaml  # slow to import

    class Dumper(yaml.SafeDumper):
        """It writes no exponents, which Berth's reader takes for text."""

    def positional(dumper: yaml.SafeDumper, number: float) -> yaml.Node:
        return dumper.represent_scalar("tag:yaml.org,2002:float", f"{Decimal(repr(number)):f}")

    Dumper.add_representer(float, positional)
    text = yaml.dump(
        _readable(configuration), None, Dumper, allow_unicode=True, sort_keys=False, width=_WIDEST
    )
    sys.stdout.buffer.write(text.encode())


def _readable(value: Any, key: str = "") -> Any:
    """Whole numbers lose their point, and bytes take the largest unit that is exact."""
    if isinstance(value, dict):
        return {name: _readable(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if type(value) not in (int, float) or value % 1:
        return value
    exact = (f"{int(value) // size}{unit}" for size, unit in _SCALES if value and not value % size)
    return next(exact, int(value)) if key in _BYTES else int(value)


def _describe(applied: ConfigurationChanges) -> None:
    terminal.write(line for change in applied.changes for line in _lines(change))
    for effect in ("moved", "degraded"):
        if ids := applied[effect]:
            terminal.say(f"{effect.capitalize()}: {units.count(len(ids), 'booking')}: {units.some(ids)}")
    if not applied.changes:
        terminal.say("Nothing differs.")


def _lines(change: ConfigurationChange) -> Iterator[list[terminal.Piece]]:
    mark, style = (
        ("+", "green") if change.before is None else ("-", "red") if change.after is None else ("~", "yellow")
    )
    yield [(f"{mark} {change.section}.{change.name}", style)]
    before, after = (dict(_flat(_readable(entry or {}))) for entry in (change.before, change.after))
    for path in after | before if change.after is not None else ():
        if path not in before:
            yield [f"    {path}: {after[path]}"]
        elif before[path] != after.get(path):
            yield [f"    {path}: {before[path]} -> {after.get(path, '(none)')}"]


def _flat(entry: Document, above: str = "") -> Iterator[tuple[str, str]]:
    for key, value in entry.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{above}{key}.")
        else:
            yield f"{above}{key}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
