"""Slice banks and their slices."""

import math
from typing import Annotated, Self

from pydantic import PlainValidator, WithJsonSchema, model_validator
from typing_extensions import TypedDict

from app.api.schemas.descriptions import example
from app.api.schemas.etags import Tagged, etag_of
from app.api.schemas.fields import (
    Figure,
    InstantText,
    Name,
    Numbers,
    Page,
    PositiveDuration,
    Previewed,
    Replacement,
    RequestAmounts,
    fault,
    reject,
)
from app.api.schemas.groups import Selector, Toleration, Tolerations, show_group, to_demand
from app.api.schemas.leases import Leased
from app.api.schemas.problems import Problem, problem_of
from app.engine.bank_index import BlockState
from app.engine.transaction import Transaction
from app.errors import quoted
from app.ledger.amounts import to_numbers, to_text
from app.ledger.model import DEFAULT_POOL, Group
from app.ledger.times import format_instant, seconds_or_none
from app.records import banks as records
from app.scheduler.slices import devices_of
from app.service.banks import blocks

_DEFAULT_SPARE = 2


class BankBlock(TypedDict):
    """A reservation that a bank has cut into slices."""

    reservation: str | None
    """The reservation's id; null in a dry run."""
    node: str
    """Where it is."""
    state: BlockState
    """`draining` gives out no more slices and goes back once empty. `lost`: its node is down."""
    granted: Numbers
    """What it holds, after rounding."""
    slices: int
    """What it adds to `slices_total`: if draining, only those in use; if lost, none."""
    used: int
    """How many of its slices are in use."""


class SliceBank(Tagged, Previewed):
    """A bank's terms, and what it holds."""

    name: str
    """Its name."""
    pool: str
    """The pool that its blocks are in."""
    tenant: str
    """Whose quota its blocks count against."""
    block: Numbers
    """What it asks for each time that it grows."""
    slice: Numbers
    """What one holder gets."""
    spare: int
    """How many slices it keeps free."""
    selector: dict[str, list[str]]
    """The values that each label of a block's node may have."""
    tolerations: list[Toleration]
    """The taints that its blocks accept."""
    blocks: list[BankBlock]
    """Oldest first."""
    slices_total: int
    """Those in use and those free."""
    slices_used: int
    """How many have a holder."""
    slices_free: int
    """How many can be taken without growing."""
    cannot_grow: Problem | None
    """While it has fewer free slices than `spare`: the refusal that its next block meets."""


class SliceBankPage(Page):
    """A page of banks."""

    items: list[SliceBank]
    """By name."""


class Slice(Leased, Previewed):
    """One holder's part of a block."""

    bank: str
    """Its bank."""
    holder: str
    """Who has it."""
    node: str
    """Where it is."""
    block: str
    """The id of its block's reservation."""
    index: int
    """Its place in the block, from 0. No other slice in use there has the same."""
    resources: Numbers
    """What the holder may use."""
    gpu_indexes: list[int]
    """Its cards on the node, from 0."""
    gpu_uuids: list[str]
    """The uuids of its cards and MIG instances; empty unless the node lists them all."""
    ttl: Figure | None
    """How many seconds it lasts without a renewal."""
    expires_at: InstantText | None
    """When its ttl runs out unless it is renewed."""
    created_at: InstantText
    """When it was taken."""


class SlicePage(Page):
    """A page of slices."""

    items: list[Slice]
    """By holder."""


class SliceRelease(Previewed):
    """A holder that now has no slice."""

    bank: str
    """The bank."""
    holder: str
    """The holder."""
    released: bool
    """False if it had none: it was released before, expired or was lost."""


def _read_spare(given: object) -> int:
    if given is None:
        return _DEFAULT_SPARE
    try:
        number = float(str(given))
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (number > 1 and not number.is_integer()):
        raise ValueError(f"{quoted(given)} is not a whole number; give one, or leave it out for 2")
    return int(number) if number >= 1 else _DEFAULT_SPARE


Spare = Annotated[int, PlainValidator(_read_spare), WithJsonSchema({"type": ["integer", "null"]})]


class SliceBankInput(Replacement):
    """A bank's terms."""

    REPLY = SliceBank
    model_config = example({"block": {"memory": "2Gi"}, "slice": {"memory": "400Mi"}, "spare": 3})

    pool: Name = DEFAULT_POOL
    """The pool to take blocks from."""
    tenant: Name | None = None
    """Whom it is for. A new bank is the token's own tenant's by default, and an old one keeps its tenant."""
    block: RequestAmounts
    """What to reserve, on one node, each time that it grows."""
    slice: RequestAmounts
    """What one holder gets."""
    spare: Spare = _DEFAULT_SPARE
    """How many slices to keep free. Below 1 means 2."""
    selector: Selector | None = None
    """Labels that a block's node must have: a value, or a list of values."""
    tolerations: Tolerations | None = None
    """The taints that its blocks accept."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        faults = [
            fault(f"a block must hold a slice; give at least {to_text(resource, units)}", "block", resource)
            for resource, units in self.slice.items()
            if self.block.get(resource, 0) < units
        ]
        if not any(self.slice.values()):
            faults.append(fault('ask for something, such as {"memory": "400Mi"}', "slice"))
        reject(faults)
        return self

    def to_bank(self, name: str, tenant: str) -> records.Bank:
        size = {resource: units for resource, units in self.slice.items() if units}
        block = to_demand(self.block, self.selector, self.tolerations)
        return records.Bank(self.pool, tenant, name, block, size, self.spare)


class SliceInput(Replacement):
    """How long a slice lasts."""

    REPLY = Slice
    model_config = example({"ttl": "5m"})

    ttl: PositiveDuration | None = None
    """It expires unless the request is repeated within this time. Absent keeps its ttl; null clears it."""


def show_bank(tx: Transaction, bank: records.Bank, *, dry_run: bool = False) -> SliceBank:
    index, asked = blocks.index_of(tx, bank), show_group(Group(bank.block))
    shown: list[BankBlock] = []
    for block_id, block in sorted(index.blocks.items()):
        if block.is_scheduled:
            continue
        placement = blocks.placement_of(tx, block_id)
        shown.append(
            {
                "reservation": None if dry_run else block_id,
                "node": placement.node,
                "state": block.state,
                "granted": to_numbers(placement.granted.items()),
                "slices": len(block.holders) + block.free,
                "used": len(block.holders),
            }
        )
    return {
        "name": bank.name,
        "pool": bank.pool,
        "tenant": bank.tenant,
        "block": asked["resources"],
        "slice": to_numbers(bank.slice.items()),
        "spare": bank.spare,
        "selector": asked["selector"],
        "tolerations": asked["tolerations"],
        "blocks": shown,
        "slices_total": len(index.slices) + index.free,
        "slices_used": len(index.slices),
        "slices_free": index.free,
        "cannot_grow": problem_of(blocks.why_stalled(tx, bank)) if bank.stalled else None,
        "etag": bank_etag(bank),
    }


def bank_etag(bank: records.Bank) -> str:
    return etag_of(bank.pool, bank.tenant, bank.block, bank.slice, bank.spare)


def show_slice(tx: Transaction, bank: records.Bank, held: records.Slice) -> Slice:
    placement = blocks.placement_of(tx, held.block)
    lease_ms = held.lease_ms
    cards, uuids = devices_of(placement, bank.slice, held.index)
    return {
        "bank": bank.name,
        "holder": held.holder,
        "node": placement.node,
        "block": held.block,
        "index": held.index,
        "resources": to_numbers(bank.slice.items()),
        "gpu_indexes": cards,
        "gpu_uuids": uuids,
        "ttl": seconds_or_none(held.ttl_ms),
        "expires_at": None if lease_ms is None else format_instant(tx.state.uptime.instant(lease_ms)),
        "created_at": format_instant(held.created_ms),
    }
