"""The ways to meet one request. They may differ in length, and so in the claims that bind them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from app.ledger.ledger import Owner
from app.ledger.model import Gang, Window
from app.ledger.times import DAY
from app.scheduler.claims import find_claim, is_brief
from app.scheduler.proposal import Proposal
from app.scheduler.scored_ledger import NO_CLAIMS, Claims, ScoredLedger
from app.scheduler.steps import STEPS_A_SIMULATED_MEMBER, StepBudget


class Choice(NamedTuple):
    """One alternative of a request, or its minimum."""

    alternative: int
    gang: Gang
    window: Window


class BindingClaims(NamedTuple):
    """The claims that bind a request if it lasts a day or less, and those that do if it lasts longer."""

    brief: Claims = NO_CLAIMS
    lasting: Claims = NO_CLAIMS

    @classmethod
    def of(cls, claims_for: Callable[[int | None], Claims]) -> "BindingClaims":
        """From the claims on work of a given duration."""
        return cls(claims_for(DAY), claims_for(None))

    def on(self, window: Window) -> Claims:
        return self.brief if is_brief(window.duration_ms) else self.lasting

    def waived(self, window: Window) -> list[Owner]:
        """Those of the `lasting` claims that do not bind this window."""
        return sorted(self.lasting.keys() - self.on(window).keys())

    def applied(
        self, ledger: ScoredLedger, window: Window, steps: StepBudget
    ) -> AbstractContextManager[None]:
        """Put a ledger that is under the `lasting` claims under those that bind this window."""
        waived = self.waived(window)
        cost = STEPS_A_SIMULATED_MEMBER * sum(len(self.lasting[owner].placements) for owner in waived)
        return ledger.simulate(dict.fromkeys(waived if steps.spend(cost) else ()))


def find_first_claim(
    choices: Sequence[Choice],
    either: BindingClaims,
    ledger: ScoredLedger,
    steps: StepBudget,
    before: Proposal | None,
) -> Proposal:
    """The claim of the choice that can start first. One whose start is unknown comes after all others."""
    claims, last = [], before.alternative if before else None
    # The last claim comes first: if that is due, the others need no search.
    for number, gang, window in sorted(choices, key=lambda choice: choice.alternative != last):
        with either.applied(ledger, window, steps):
            found = find_claim(gang, window, ledger, steps, before if number == last else None)
        if found.hold:
            start_ms = max(found.hold.window.start_ms, window.start_ms)
            claims.append(((not found.has_start, start_ms, number), found._replace(alternative=number)))
            if found.has_start and start_ms == window.start_ms:
                break
    return min(claims)[1] if claims else Proposal()
