"""Amounts, holds, timelines and the one fit. Pure: no HTTP, SQL or clock.

Start with `model`, `ledger` and `placement`.

What it is told     model, amounts, times, names
What it keeps       ledger, made of fleet, timelines and budget; floor and memo spare it work
Whether work fits   fit, and refusal for why not
Where               placement, gang, strategies
                    pack, the default strategy, with its workload, survey, outlook and gaps
When                earliest, openings
Changing holds      moving to other room, sliding in time, eviction
Reading it back     readings in exact amounts, gauges in shares to draw
Array types         arrays
"""
