"""`berth reserve`, `berth release` and `berth reservations`."""

from collections import defaultdict
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from typing import Annotated, Literal

import typer

from berth import units
from berth.api.reservations import LIVE
from berth.cli import files, holding, options, request_options, terminal
from berth.cli.connection import ClientCommands
from berth.cli.exits import bad_input, describe_conflict
from berth.cli.options import Id, Json, option, stated
from berth.cli.overlays import overlaid
from berth.cli.previews import NOT_BOOKED, Preview
from berth.client import Client
from berth.errors import found
from berth.models import Reservation
from berth.replies import Document

commands = ClientCommands(help="List, inspect, extend, resize and renew reservations.")
_MOST_PLACEMENTS = 50
_MOST_VICTIMS = 10


def reserve(
    client: Client,
    asked: request_options.Request,
    scope: request_options.Scope,
    queueing: request_options.Queueing,
    file: Annotated[
        str | None, option("FILE", "A request in YAML or JSON; - is stdin.", "--file", "-f")
    ] = None,
    end: options.End = None,
    when_full: Annotated[
        Literal["reject", "later", "queue", "preempt"] | None,
        option("POLICY", "reject (the default), later, queue or preempt."),
    ] = None,
    deadline: options.Deadline = None,
    ttl: options.Ttl = None,
    grace: Annotated[
        str | None, option("DURATION", "The least warning of an eviction.", "--grace", "--notice")
    ] = None,
    wait: Annotated[bool, options.flag("Queue if need be, and return once active.", "--wait")] = False,
    idempotency_key: options.IdempotencyKey = None,
    quiet: options.Quiet = False,
    *,
    preview: Preview,
) -> None:
    """Book resources, now or in a window. Options override what the file says."""
    flags = asked | scope | queueing | stated(when_full=when_full, ttl=ttl, grace=grace)
    flags |= stated(end=options.instant(end), deadline=options.instant(deadline))
    if file is None and not request_options.asks_for_something(flags):
        raise bad_input("Say what to book, as in --cpu 2 --memory 4Gi, or give a request with --file.")
    request = ({"when_full": "queue"} if wait else {}) | overlaid(files.read_mapping(file), flags)
    reservation: Reservation
    if wait and preview.expect is not None:
        raise bad_input("Give --wait or --expect, not both.")
    if wait and not preview.dry_run:
        with ExitStack() as unless_active:
            reservation = holding.acquire(
                client, {"ttl": None} | request, unless_active, idempotency_key=idempotency_key
            )
            unless_active.pop_all()
    else:
        with terminal.progress("Booking"):
            reservation = client.reservations.create(
                request, idempotency_key=idempotency_key, **preview.query
            )
    preview.show(reservation, terminal.say_id if quiet else _describe, NOT_BOOKED)


def release(
    client: Client,
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="One or more ids.")],
    preview: Preview,
) -> None:
    """Free reservations. Releasing one again changes nothing."""
    if preview.expect and len(ids) > 1:
        raise bad_input("A preview is of one reservation; give one id with --expect.")
    release_one = partial(client.reservations.release, **preview.query)
    released, unknown = [], []
    for reservation_id in ids:
        if reservation := found(release_one, reservation_id):
            released.append(reservation)
        else:
            unknown.append(reservation_id)
    lines = [[f"{each['id']} is ", terminal.state(each["state"]), "."] for each in released]
    terminal.show(released, preview.as_json, lambda _: terminal.write(lines))
    for each in released if preview.dry_run else ():
        inside = [one["id"] or "another tenant's" for one in each["inside"]]
        also = f" It would end {units.count(len(inside), 'booking')} inside: {units.some(inside)}."
        preview.note(each, f"Dry run: {each['id']} was not released.{also if inside else ''}")
    if unknown:
        raise bad_input(f"There is no reservation {units.some(unknown)}; see `berth reservations list`.")


@commands.add("list")
def list_reservations(
    client: Client,
    filters: options.Filters,
    where: options.BookingFilters,
    everything: options.Everything = False,
    open_to: options.OpenFor = None,
    series: Annotated[str | None, option("ID", "Only this series' occurrences.")] = None,
    as_json: Json = False,
) -> None:
    """List the reservations that are queued, scheduled or active."""
    query = stated(state=None if everything else LIVE, open_to=open_to, series=series) | filters | where
    with terminal.progress("Reading the reservations"):
        newest_first = list(client.reservations.list(**query))
    terminal.show_list(newest_first[::-1], as_json, _row, "No reservations.")


@commands.add()
def show(client: Client, reservation_id: Id, as_json: Json = False) -> None:
    """Show a reservation, and where its members sit."""
    terminal.show(client.reservations.get(reservation_id), as_json, _describe)


@commands.add()
def extend(
    client: Client,
    reservation_id: Id,
    by: Annotated[str | None, option("DURATION", "End this much later.")] = None,
    end: options.End = None,
    duration: Annotated[
        str | None, option("DURATION", "The new total, from its start.", "--duration")
    ] = None,
    *,
    preview: Preview,
) -> None:
    """Move a reservation's end. A refusal leaves it as it was."""
    if len(change := stated(by=by, end=options.instant(end), duration=duration)) != 1:
        raise bad_input("Give one of --by, --end and --duration.")
    if by is not None:
        change = _longer(client.reservations.get(reservation_id), options.seconds("--by", by))
    preview.show(client.reservations.update(reservation_id, **preview.query, **change), _describe)


@commands.add()
def resize(
    client: Client,
    reservation_id: Id,
    count: Annotated[int | None, option("N", "Have exactly this many members.")] = None,
    drop: Annotated[list[int] | None, option("MEMBER", "Give up this member. Repeatable.")] = None,
    *,
    preview: Preview,
) -> None:
    """Add members or give some up. Those that stay do not move."""
    if len(change := stated(count=count, drop=drop)) != 1:
        raise bad_input("Give one of --count and --drop.")
    preview.show(client.reservations.update(reservation_id, **preview.query, **change), _describe)


@commands.add()
def renew(client: Client, reservation_id: Id, as_json: Json = False) -> None:
    """Restart a reservation's ttl."""
    reservation = client.reservations.renew(reservation_id)
    expiry = units.instant(reservation["expires_at"])
    message = f"Renewed until {expiry}." if expiry else "It has no running ttl, so it needs no renewal."
    terminal.show(reservation, as_json, message)


def _longer(reservation: Reservation, seconds: float) -> Document:
    if reservation.end:
        return {"end": reservation.end + timedelta(seconds=seconds)}
    if reservation["duration"]:
        return {"duration": round(reservation["duration"] + seconds, 3)}
    raise bad_input("The reservation is open-ended; give it an end with --end or --duration.")


def _row(reservation: Document) -> terminal.Row:
    return {
        "ID": reservation["id"],
        "NAME": reservation["name"] or "",
        "STATE": _state(reservation),
        "START": units.instant(reservation["start"]),
        "LASTS": units.duration(reservation["duration"]),
        "ASKS": units.asks(reservation),
        "TENANT": units.owner(reservation),
    }


def _state(reservation: Document) -> terminal.Piece:
    has_notice = reservation["preempt_at"] and not reservation["finished_at"]
    return terminal.state(reservation["state"], degraded=reservation["degraded"], preempting=has_notice)


def _describe(reservation: Reservation) -> None:
    evicts = [describe_conflict(victim) for victim in reservation.evicts[:_MOST_VICTIMS]]
    if (more := len(reservation.evicts) - _MOST_VICTIMS) > 0:
        evicts.append(f"and {more:,} more; --json lists them")
    start, end, placements = reservation["start"], reservation["end"], reservation["placements"]
    choice, length = reservation.alternative, units.duration(reservation["duration"])
    terminal.details(
        {
            "Reservation": reservation["id"],
            "Name": reservation["name"],
            "State": _state(reservation),
            "Reason": reservation["reason"],
            "Exit code": None if reservation.exit_code is None else str(reservation.exit_code),
            "Waiting": holding.describe_wait(reservation) if reservation["state"] == "queued" else None,
            "Pool": reservation["pool"],
            "Tenant": reservation["tenant"],
            "User": reservation["user"],
            "Open to": ", ".join(reservation.open_to or ()),
            "Within": reservation.within,
            "Series": reservation.series,
            "Asks": None if placements else units.asks(reservation),
            "Alternative": None if choice is None else f"{choice} ({units.asks(reservation)})",
            "Start": units.instant(start),
            "End": f"{units.instant(end)} ({length})" if end else start and "open",
            "Grace": units.duration(reservation.grace or None),
            "Preempted at": units.instant(reservation["preempt_at"]),
            "Evicts": evicts,
            "Renew by": units.instant(reservation["expires_at"]),
            "Labels": units.pairs(reservation["labels"]),
        }
    )
    alike = defaultdict[tuple[str, str, bool, str, str], list[int]](list)
    for p in placements:
        held = ",".join(map(str, p["gpu_indexes"])), units.amounts(p["granted"])
        alike[p["group"], p["node"], p["lost"], *held].append(p["member"])
    rows: list[list[terminal.Piece]] = []
    for (group, node, lost, cards, granted), members in alike.items():
        where = (f"{node} (lost)", "red") if lost else node
        rows.append([group, where, str(len(members)), cards, granted, units.ranges(members)])
    terminal.excerpt(("GROUP", "NODE", "MEMBERS", "CARDS", "GRANTED", "NUMBERS"), rows, _MOST_PLACEMENTS)
