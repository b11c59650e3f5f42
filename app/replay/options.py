"""The options of `berth replay` that say what to compare. Every command imports this, so it stays light."""

import shlex
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from berth import defaults
from berth.cli.exits import bad_input

_BASELINE, _CHANGE = "The baseline", "The change"
_MOST_PROCESSORS = 10**9


def _in(panel: str, metavar: str, description: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=description, rich_help_panel=panel, **limits)


@dataclass(frozen=True)
class Baseline:
    log: Annotated[
        str | None,
        typer.Argument(
            metavar="LOG", help="A Standard Workload Format log, or the output of `sacct --parsable2`."
        ),
    ] = None
    history: Annotated[bool, _in(_BASELINE, " ", "In place of LOG: the service's own.", "--history")] = False
    start: Annotated[str | None, _in(_BASELINE, "TIME", "The history from then, such as -7d.", "--start")] = (
        None
    )
    end: Annotated[str | None, _in(_BASELINE, "TIME", "The history until then.", "--end")] = None
    pool: Annotated[str, _in(_BASELINE, "NAME", "The pool to replay.", "--pool")] = defaults.POOL
    nodes: Annotated[
        str | None, _in(_BASELINE, "FILE", "An inventory, or `berth` for the service's nodes.", "--nodes")
    ] = None
    processors: Annotated[
        int | None, _in(_BASELINE, "N", "One machine of this size.", min=1, max=_MOST_PROCESSORS)
    ] = None
    baseline_policy: Annotated[str | None, _in(_BASELINE, "FILE", "As --policy, for both sides.")] = None
    exact_durations: Annotated[
        bool, _in(_BASELINE, " ", "Book each job of LOG for its real run time.", "--exact-durations")
    ] = False

    def __post_init__(self) -> None:
        if bool(self.log) == bool(self.history or self.start or self.end):
            raise bad_input("Give either a LOG, or --history with perhaps --start and --end.")
        if self.exact_durations and not self.log:
            raise bad_input("--exact-durations is for a LOG.")


@dataclass(frozen=True)
class Change:
    order: Annotated[str | None, _in(_CHANGE, "NAME", "arrival or smallest.", "--order")] = None
    patience: Annotated[
        str | None, _in(_CHANGE, "DURATION", "With smallest: 24h by default, or none.", "--patience")
    ] = None
    half_life: Annotated[
        str | None, _in(_CHANGE, "DURATION", "Of fair share: 7d by default, 0 for no memory.", "--half-life")
    ] = None
    strategy: Annotated[
        str | None, _in(_CHANGE, "NAME", "pack, best_fit, spread or balanced.", "--strategy")
    ] = None
    policy: Annotated[
        str | None, _in(_CHANGE, "FILE", "`pool` and `tenants`, in YAML or JSON.", "--policy")
    ] = None
    quota: Annotated[
        list[str] | None, _in(_CHANGE, "TENANT:NAME=AMOUNT", "A tenant's limit. Repeatable.", "--quota")
    ] = None
    weight: Annotated[
        list[str] | None, _in(_CHANGE, "TENANT=N", "A tenant's weight. Repeatable.", "--weight")
    ] = None
    fair_share: Annotated[
        bool, _in(_CHANGE, " ", "The tenants and users of LOG take turns.", "--fair-share")
    ] = False
    add_nodes: Annotated[
        list[str] | None, _in(_CHANGE, "NODES", "2:gpu-01, 2:cpu=64,gpu=8, or an inventory. Repeatable.")
    ] = None
    remove_nodes: Annotated[
        list[str] | None, _in(_CHANGE, "NODES", "A name, a host list, a pattern or KEY=VALUE. Repeatable.")
    ] = None
    add_processors: Annotated[
        int | None, _in(_CHANGE, "N", "To the machine; below zero takes away.", max=_MOST_PROCESSORS)
    ] = None

    def words(self) -> list[str]:
        return [
            f"--{name.replace('_', '-')}" + ("" if value is True else f" {shlex.quote(str(value))}")
            for name, given in vars(self).items()
            for value in (given if isinstance(given, list) else [given])
            if value
        ]
