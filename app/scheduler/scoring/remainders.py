"""What the gap on a partly used card is worth, given the shares that people ask for.

Filling cards with shares is a cutting-stock problem, solved here in a soft form. Every sequence of shares
that fits on a card has a weight: the product of its shares' prices, discounted steeply by what it leaves
empty. Prices are tuned until the sequences use each share as often as it is asked for. A gap is then worth
the log of the weight of all the ways to fill it: much if common shares complete it, little if only rare
ones do, since those are spoken for.
"""

import numpy as np

from app.ledger.arrays import Floats

CELLS = 200
"""A card is valued in steps of half a percent. Gaps and shares both round down, so no true fit is missed."""
_STEEPNESS = 100
_ROUNDS = 30
_SIZES = np.arange(CELLS + 1) / CELLS


def remainder_values(asked: Floats) -> Floats:
    """The worth, in cards, of a gap of 0 to CELLS cells, where `asked[n]` members ask for n > 0 cells."""
    sizes = asked.nonzero()[0]
    wanted = asked[sizes] / asked.sum()
    left_empty = np.exp(-_STEEPNESS * _SIZES)
    prices = np.zeros(CELLS + 1)
    prices[sizes] = wanted
    for _ in range(_ROUNDS):
        exact_fills = _sequences(prices, sizes.min(initial=CELLS))
        fills = _joined(exact_fills, left_empty)
        used = prices[sizes] * _joined(exact_fills, fills)[CELLS - sizes]
        # Iterative scaling: it converges because the exponents on one card sum to at most 1.
        prices[sizes] *= (wanted / used) ** _SIZES[sizes]
    values: Floats = _SIZES + np.log(fills) / _STEEPNESS
    return values


def _sequences(prices: Floats, smallest: int) -> Floats:
    """For each length, the weight of all sequences of shares that add up to it."""
    total, power = prices.copy(), prices
    total[0] = 1
    while (smallest := 2 * smallest) <= CELLS:  # 1 / (1 - p) = (1 + p)(1 + p^2)(1 + p^4)...
        power = _joined(power, power)
        total += _joined(total, power)
    return total


def _joined(first: Floats, second: Floats) -> Floats:
    """The weights, by length, of one sequence followed by another."""
    return np.convolve(first, second)[: CELLS + 1]
