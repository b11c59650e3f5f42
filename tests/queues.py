"""Short ways to fill a queue and look at it."""

from tests.harness import expect

DAY = 86_400


def queue(berth, cpu, **fields):
    return expect(berth.ask({"cpu": cpu}, when_full="queue", **fields), 202)


def states(berth, *reservations):
    return [berth.now(reservation)["state"] for reservation in reservations]


def tenant(berth, name, **limits):
    expect(berth.put(f"/v1/tenants/{name}", json=limits), 201)


def events(berth, reservation):
    return [event["type"] for event in berth.read("events", subject=reservation["id"])["items"]]
