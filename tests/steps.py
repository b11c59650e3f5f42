"""Short ways to change and look at what Berth holds."""

from tests.harness import expect


def change(berth, reservation, status=200, code=None, **fields):
    return expect(berth.patch(f"/v1/reservations/{reservation['id']}", json=fields), status, code)


def nodes_of(reservation):
    """In the order of its members."""
    return [placement["node"] for placement in reservation["placements"]]


def set_state(berth, node, state):
    return expect(berth.patch(f"/v1/nodes/{node}", json={"state": state}), 200)


def node_states(berth):
    return {node["name"]: node["state"] for node in berth.read("nodes")["items"]}


def the_dag(berth):
    """The only one, with its tasks."""
    [dag] = berth.read("dags")["items"]
    return berth.read(f"dags/{dag['id']}")
