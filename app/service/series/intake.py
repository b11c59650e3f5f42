"""Admitting a series as the server runs it: its steps go to and fro between the writer and another thread."""

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from app.engine.transaction import Transaction
from app.errors import Finding, InvalidRequestError
from app.ledger.times import MINUTE
from app.records.series import Series
from app.service.series import booking, ending, planning, recurrence
from app.service.series.booking import Progress
from app.service.staging import Admission


async def admit(
    admission: Admission, asked: Series, check: Callable[[Series, int], None], *, dry_run: bool
) -> Series:
    """The series as it was booked, or would be. `check` is given it and the time, and may raise."""
    now_ms, horizon_ms = await admission.command(lambda tx: (tx.now_ms, tx.horizon_ms))
    starts_ms = await asyncio.to_thread(recurrence.starts, asked.recurrence, now_ms - MINUTE, horizon_ms)
    given = await admission.command(partial(_plan_input, series=asked, starts_ms=starts_ms))
    skips = asked.on_conflict == "skip"
    dates = await asyncio.to_thread(planning.plan, given, starts_ms, skips=skips)
    series = replace(
        asked, pool=given.options.request.pool, created_ms=now_ms, admitting_for=admission.key_id
    )
    if dry_run or (dates[-1].found.refusal and not skips):
        return await admission.command(lambda tx: booking.preview(tx, series, dates))

    def complete(tx: Transaction, progress: Progress) -> Series:
        check(progress.series, tx.now_ms)
        return progress.series

    return await admission.book(
        lambda tx, progress: booking.book(tx, progress or Progress(series), dates),
        complete,
        lambda tx, progress: None if ending.withdraw(tx, progress.id) else progress,
    )


def _plan_input(tx: Transaction, series: Series, starts_ms: list[int]) -> planning.PlanInput:
    try:
        return planning.plan_input(tx, series.request, starts_ms)
    except InvalidRequestError as error:
        findings = (
            Finding(loc if loc == "rrule" else f"reservation.{loc}", text) for loc, text in error.findings
        )
        raise InvalidRequestError(list(findings)) from None
