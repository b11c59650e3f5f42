"""Routes for slice banks and their slices."""

from typing import Annotated

from fastapi import Path, Query

from app.api import preconditions
from app.api.call import Call, Json
from app.api.lease_tokens import Lease
from app.api.paging import DEFAULT_LIMIT, Cursor, Limit, OfPool, OfTenant, page_by_key
from app.api.preconditions import IfMatch, IfNoneMatch, tagged
from app.api.previews import DryRun, Expect, Expectation, exactly
from app.api.routing import READERS, SCHEDULERS, Router
from app.api.schemas.banks import (
    Slice,
    SliceBank,
    SliceBankInput,
    SliceBankPage,
    SliceInput,
    SlicePage,
    SliceRelease,
    bank_etag,
    show_bank,
    show_slice,
)
from app.api.schemas.fields import Name, PositiveDuration
from app.engine.transaction import Transaction
from app.errors import ForbiddenError, NotFoundError, quoted
from app.records import banks as records
from app.service.banks import blocks, slices, terms

router = Router("Slice banks")
BankName = Annotated[Name, Path(description="The bank's name.")]
Holder = Annotated[Name, Path(description="Who the slice is for, such as a job's id.")]


@router.put(
    "/slice-banks/{name}/slices/{holder}",
    SCHEDULERS,
    lease="slice",
    status_code=201,
    also={200: "The slice that the holder already has, or a dry run."},
    conflicts=["insufficient_capacity", "unsatisfiable", "quota_exceeded", "budget_exceeded"],
)
async def take_slice(
    call: Call,
    name: BankName,
    holder: Holder,
    body: SliceInput | None = None,
    ttl: Annotated[PositiveDuration | None, Query(description="The ttl, if the body gives none.")] = None,
    dry_run: DryRun = False,
    expect: Expect = None,
) -> Json[Slice]:
    """Give a holder a slice. Asking again returns the same one, and restarts its ttl."""
    terms.check_may_change(call.caller)

    def decide(tx: Transaction) -> tuple[Slice, int]:
        bank = terms.get(tx, name)
        held = _held(tx, call, bank, holder)
        ttl_ms = body.ttl if body and body.model_fields_set else ttl or (held.ttl_ms if held else None)
        if call.lease and held is None:
            raise NotFoundError("This slice has been released, or has expired.", state="unknown")
        if call.lease and held and ttl_ms != held.ttl_ms:
            raise ForbiddenError("A lease token renews a slice, and cannot change its `ttl`.")
        with tx.trial(dry_run):
            taken = slices.renew(tx, held, ttl_ms) if held else slices.take(tx, bank, holder, ttl_ms)
            reply = Expectation(expect, dry_run).settle(
                show_slice(tx, bank, taken), exactly(name, bank.slice)
            )
        if ttl_ms and not (dry_run or call.lease):
            claims = Lease(taken.KIND, taken.key, bank.tenant, created_ms=taken.created_ms)
            reply["lease_token"] = call.lease_tokens.issue(claims)
        return reply, 200 if held or dry_run else 201

    return Json(*await call.run(decide))


@router.delete("/slice-banks/{name}/slices/{holder}", SCHEDULERS, lease="slice")
async def release_slice(
    call: Call, name: BankName, holder: Holder, dry_run: DryRun = False, expect: Expect = None
) -> Json[SliceRelease]:
    """Give a holder's slice back. Releasing again, or after it has expired, changes nothing."""
    terms.check_may_change(call.caller)

    def decide(tx: Transaction) -> SliceRelease:
        held = _held(tx, call, terms.get(tx, name), holder)
        if held is not None and not dry_run:
            slices.release(tx, held)
        reply = SliceRelease(bank=name, holder=holder, released=held is not None)
        return Expectation(expect, dry_run).settle(reply, exactly(name, holder, held and held.created_ms))

    return await call.reply(decide)


@router.get("/slice-banks/{name}/slices/{holder}", READERS, lease="slice")
async def get_slice(call: Call, name: BankName, holder: Holder) -> Json[Slice]:
    """Read a holder's slice, without renewing it."""

    def show(tx: Transaction) -> Slice:
        bank = terms.get(tx, name)
        held = _held(tx, call, bank, holder)
        if held is None:
            raise NotFoundError(f"{quoted(holder)} has no slice of this bank; take one with PUT.")
        return show_slice(tx, bank, held)

    return await call.reply(show)


@router.get("/slice-banks/{name}/slices", READERS)
async def list_slices(
    call: Call, name: BankName, limit: Limit = DEFAULT_LIMIT, cursor: Cursor = None
) -> Json[SlicePage]:
    """List the slices that are in use."""

    def show(tx: Transaction) -> SlicePage:
        bank = terms.get(tx, name)
        held = blocks.index_of(tx, bank).slices
        return page_by_key(held, cursor, limit, lambda holder: show_slice(tx, bank, held[holder]))

    return await call.reply(show)


@router.put(
    "/slice-banks/{name}",
    SCHEDULERS,
    also={201: "Created."},
    conflicts=["unsatisfiable", "quota_exceeded", "in_use"],
)
async def put_slice_bank(
    call: Call,
    name: BankName,
    bank: SliceBankInput,
    dry_run: DryRun = False,
    expect: Expect = None,
    if_match: IfMatch = None,
    if_none_match: IfNoneMatch = None,
) -> Json[SliceBank]:
    """Create a bank or change its terms. If a block does not fit just now, `cannot_grow` says why."""
    terms.check_may_change(call.caller)
    expectation = Expectation(expect, dry_run)

    def put(tx: Transaction) -> records.Bank:
        return terms.put(tx, bank.to_bank(name, terms.owner_for(tx, name, bank.tenant)), in_turns=True)

    def settle(reply: SliceBank) -> SliceBank:
        return expectation.settle(reply, exactly(reply["etag"], reply["slices_total"]))

    def decide(tx: Transaction, *, is_trial: bool) -> tuple[records.Bank, SliceBank | None, int]:
        """There is no reply yet if it takes more turns."""
        terms.owner_for(tx, name, bank.tenant)
        old = terms.visible(tx).get(name)
        preconditions.check(call, bank_etag(old) if old else None)
        with tx.trial(is_trial):
            is_done = not ((stored := put(tx)).unbalanced or stored.emptying_until_ms)
            reply = settle(show_bank(tx, stored, dry_run=is_trial)) if is_done else None
            return stored, reply, 200 if old else 201

    def show_once_balanced(tx: Transaction) -> SliceBank | None:
        return None if (stored := terms.get(tx, name)).unbalanced else show_bank(tx, stored)

    if expectation.applies:
        _, reply, _ = await call.run(lambda tx: decide(tx, is_trial=True))
        if reply is None:  # only a rehearsal shows what all the turns come to
            whole = await call.writer.rehearse(lambda tx: show_bank(tx, put(tx), dry_run=True), call.caller)
            reply = settle(whole)
        if dry_run:
            return tagged(reply)
    stored, reply, status = await call.run(lambda tx: decide(tx, is_trial=False))
    while stored.emptying_until_ms:
        stored, reply, status = await call.run(lambda tx: decide(tx, is_trial=False))
    while reply is None:
        reply = await call.run(show_once_balanced)  # each batch gives it a turn
    return tagged(reply, status)


@router.get("/slice-banks", READERS)
async def list_slice_banks(
    call: Call,
    pool: OfPool = None,
    tenant: OfTenant = None,
    limit: Limit = DEFAULT_LIMIT,
    cursor: Cursor = None,
) -> Json[SliceBankPage]:
    """List the banks that the caller may see."""

    def show(tx: Transaction) -> SliceBankPage:
        banks = terms.visible(tx, pool, tenant)
        return page_by_key(banks, cursor, limit, lambda name: show_bank(tx, banks[name]))

    return await call.reply(show)


@router.get("/slice-banks/{name}", READERS)
async def get_slice_bank(call: Call, name: BankName) -> Json[SliceBank]:
    """Read a bank, with its blocks."""
    return tagged(await call.run(lambda tx: show_bank(tx, terms.get(tx, name))))


@router.delete("/slice-banks/{name}", SCHEDULERS, conflicts=["in_use"])
async def delete_slice_bank(call: Call, name: BankName, if_match: IfMatch = None) -> Json[SliceBank]:
    """Delete a bank that has no slice in use, and release its blocks. The reply is the bank as it was."""
    terms.check_may_change(call.caller)

    def take_turn(tx: Transaction) -> bool:
        bank = terms.get(tx, name)
        preconditions.check(call, bank_etag(bank))
        return terms.delete(tx, bank, in_turns=True)

    reply, is_gone = await call.run(lambda tx: (show_bank(tx, terms.get(tx, name)), take_turn(tx)))
    while not is_gone:
        is_gone = await call.run(take_turn)
    return Json(reply)


def _held(tx: Transaction, call: Call, bank: records.Bank, holder: str) -> records.Slice | None:
    """A lease token does not reach a later slice of the same holder."""
    held = blocks.index_of(tx, bank).slices.get(holder)
    return None if held and call.lease and call.lease.created_ms != held.created_ms else held
