"""How often each command is sent."""

from itertools import accumulate

from tests.simulation.commands import (
    banks,
    cluster,
    dag_changes,
    dags,
    observed,
    parents,
    reservations,
    tenants,
)


class Mix:
    def __init__(self, weights):
        self._generators = list(weights)
        self._cumulative = list(accumulate(weights.values()))

    def draw(self, world):
        while True:
            (generate,) = world.dice.choices(self._generators, cum_weights=self._cumulative)
            if step := generate(world):
                step.kind = step.kind or generate.__name__.replace("_", " ")
                return step


EVERYDAY = Mix(
    {
        reservations.reserve: 14,
        reservations.reserve_with_key: 2,
        reservations.reserve_dry_run: 1,
        reservations.amend: 5,
        reservations.resize: 2,
        reservations.release: 9,
        reservations.renew: 14,
        reservations.read: 2,
        dags.plan_dag: 0.6,
        dags.report: 7,
        dags.cancel_dag: 0.1,
        dag_changes.add_tasks: 0.6,
        dag_changes.report_several: 0.5,
        dag_changes.renew_dag: 0.3,
        dag_changes.close_dag: 0.2,
        parents.open_parent: 0.5,
        parents.change_parent: 0.5,
        parents.reserve_inside: 3,
        parents.plan_dag_inside: 0.2,
        parents.act_inside: 4,
        parents.plan_series: 0.2,
        parents.release_series: 0.1,
        banks.put_bank: 0.4,
        banks.delete_bank: 0.3,
        banks.take_slice: 9,
        banks.release_slice: 7,
        cluster.heartbeat: 21,
        cluster.agent_heartbeat: 0.9,
        cluster.hand_over: 0.1,
        cluster.drain_node: 0.3,
        cluster.drain_dry_run: 0.2,
        cluster.reopen_node: 1.5,
        cluster.delete_node: 0.08,
        tenants.delete_tenant: 0.2,
    }
)
NEW_LIMITS = Mix(
    {
        cluster.register_nodes: 5,
        cluster.take_inventory: 0.5,
        cluster.resize_node: 4,
        cluster.put_pool: 3,
        cluster.delete_pool: 1,
        tenants.put_tenant: 7,
        observed.observe: 4,
    }
)
"""These lead a batch, so that the auditor knows what was held when the limit changed."""
