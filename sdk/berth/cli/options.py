"""Options that several commands have, and how their text is read. The service judges the values."""

import math
from typing import Annotated, Any

import typer

from berth import defaults, times
from berth.cli.exits import bad_input
from berth.cli.groups import Group
from berth.replies import Document


def option(metavar: str, description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=description)


def flag(description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=" ", help=description)  # or the help shows a type beside it


Json = Annotated[bool, flag("Print the answer as JSON.", "--json")]
Quiet = Annotated[bool, flag("Print only the id.", "--quiet", "-q")]
Name = Annotated[str, typer.Argument(metavar="NAME")]
Id = Annotated[str, typer.Argument(metavar="ID")]
File = Annotated[str, typer.Argument(metavar="FILE", help="A path, or - for standard input.")]

Labels = Annotated[list[str] | None, option("KEY=VALUE", "A label. Repeatable.", "--label", "-l")]
Taints = Annotated[list[str] | None, option("KEY[=VALUE]", "A taint. Repeatable.", "--taint")]
NodeAddress = Annotated[str | None, option("HOST", "Where schedulers reach it.", "--address")]

Pool = Annotated[str | None, option("NAME", f"The pool, if not `{defaults.POOL}`.", "--pool")]
Within = Annotated[str | None, option("ID", "Inside this parent reservation, or series of them.", "--within")]
Tenant = Annotated[str | None, option("NAME", "Whom it is for, if not the token's tenant.", "--tenant")]
User = Annotated[str | None, option("NAME", "The person that it is for, if not the token's user.", "--user")]
BookingName = Annotated[str | None, option("TEXT", "A name to find it by.", "--name")]
Start = Annotated[str | None, option("TIME", "When to start: 2027-03-01T09:00Z, or +2h.", "--start")]
End = Annotated[str | None, option("TIME", "When to end.", "--end")]
Deadline = Annotated[str | None, option("TIME", "It must end by then.", "--deadline")]
Ttl = Annotated[str | None, option("DURATION", "Expire unless renewed this often.", "--ttl")]
Priority = Annotated[int | None, option("N", "Higher is served first.", "--priority")]
IdempotencyKey = Annotated[
    str | None, option("KEY", "The same command and key book once. Write times in full.", "--idempotency-key")
]

InPool = Annotated[str | None, option("NAME", "Only in this pool.", "--pool")]
OfTenant = Annotated[str | None, option("NAME", "Only this tenant's.", "--tenant")]
OfUser = Annotated[str | None, option("NAME", "Only this user's.", "--user")]
OpenFor = Annotated[str | None, option("TENANT", "Only the parents that it may book in.", "--open-to")]
Everything = Annotated[bool, flag("Also those that have ended.", "--all", "-a")]


def stated(**fields: object) -> Document:
    """The fields that were given. A flag that is off, and an empty list or mapping, were not."""
    return {name: v for name, v in fields.items() if v is not None and v is not False and v not in ([], {})}


def clearable(**options: str | bool | None) -> Document:
    """The options that were given, --no-FLAG among them. An empty text clears its field."""
    return {name: None if value == "" else value for name, value in options.items() if value is not None}


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise bad_input(f"Write {text!r} as KEY=VALUE.")
    return key, value


def pairs(texts: list[str] | None) -> dict[str, str]:
    read: dict[str, str] = {}
    for key, value in map(pair, texts or ()):
        if read.setdefault(key, value) != value:
            raise bad_input(f"Give one value for {key!r}.")
    return read


def selector(texts: list[str] | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for key, value in map(pair, texts or ()):
        values.setdefault(key, []).append(value)
    return values


def _resources(
    cpu: Annotated[str | None, option("CORES", "Cores, such as 4 or 500m.")] = None,
    memory: Annotated[str | None, option("BYTES", "Memory, such as 16Gi.")] = None,
    gpu: Annotated[str | None, option("CARDS", "Whole cards, or in a request a share of one.")] = None,
    gpu_memory: Annotated[str | None, option("BYTES", "Memory on one card, such as 20Gi.")] = None,
    resource: Annotated[
        list[str] | None, option("NAME=AMOUNT", "Any resource, by name. Repeatable.", "--resource", "-r")
    ] = None,
) -> dict[str, str]:
    named = stated(cpu=cpu, memory=memory, gpu=gpu, gpu_memory=gpu_memory)
    return pairs([*(f"{name}={amount}" for name, amount in named.items()), *(resource or ())])


def _filters(
    pool: InPool = None,
    tenant: OfTenant = None,
    user: OfUser = None,
    name: Annotated[str | None, option("TEXT", "Only of this name.")] = None,
    label: Labels = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest N.")] = None,
) -> Document:
    return stated(**locals(), order="newest")


def _booking_filters(
    state: Annotated[list[str] | None, option("STATE", "Only in this state. Repeatable.", "--state")] = None,
    node: Annotated[str | None, option("NAME", "Only on this node.")] = None,
    within: Annotated[str | None, option("ID", "Only inside this parent reservation.")] = None,
) -> Document:
    return stated(**locals())


Resources = Annotated[dict[str, str], Group(_resources)]
Filters = Annotated[Document, Group(_filters)]
BookingFilters = Annotated[Document, Group(_booking_filters)]
"""Those that only reservations and DAGs have."""


def taints(texts: list[str] | None) -> list[Document]:
    """Taints, or tolerations, which have the same shape."""
    split = (text.partition("=") for text in texts or ())
    return [{"key": key, "value": value if equals else None} for key, equals, value in split]


def finite(option_name: str, number: float | None) -> float | None:
    """JSON has no way to send the others."""
    if number is not None and not math.isfinite(number):
        raise bad_input(f"Give {option_name} as a finite number.")
    return number


def number(option_name: str, text: str) -> float | None:
    """An empty text clears the field."""
    try:
        value = finite(option_name, float(text)) if text else None
    except ValueError:
        raise bad_input(f"Give {option_name} as a number.") from None
    return int(value) if value is not None and value.is_integer() else value


def seconds(option_name: str, text: str) -> float:
    try:
        return times.seconds(text)
    except ValueError as error:
        raise bad_input(f"{option_name}: {error}.") from None


def instant(text: str | None) -> str | None:
    try:
        return text and times.from_now(text)
    except ValueError as error:
        raise bad_input(f"{text}: {error}.") from None
