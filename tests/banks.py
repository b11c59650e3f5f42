"""Short ways to talk to one slice bank."""

from tests.harness import expect

FIVE_SLICES = {"block": {"memory": "2Gi"}, "slice": {"memory": "400Mi"}}


class Bank:
    def __init__(self, client, name="drivers"):
        self.client = client
        self.path = f"/v1/slice-banks/{name}"

    def put(self, **terms):
        return self.client.put(self.path, json=FIVE_SLICES | terms)

    def create(self, **terms):
        return expect(self.put(**terms), 201)

    def read(self):
        return expect(self.client.get(self.path), 200)

    def used(self):
        """How many slices of each block are in use, oldest block first."""
        return [block["used"] for block in self.read()["blocks"]]

    def ask(self, holder, **lease):
        return self.client.put(f"{self.path}/slices/{holder}", json=lease or None)

    def take(self, holder, **lease):
        return expect(self.ask(holder, **lease), 201)

    def release(self, holder):
        return expect(self.client.delete(f"{self.path}/slices/{holder}"), 200)

    def holders(self):
        return [item["holder"] for item in expect(self.client.get(f"{self.path}/slices"), 200)["items"]]

    def events(self, noun):
        """What happened, and to what."""
        events = self.client.read("events", type=noun)["items"]
        return [(event["type"].removeprefix(f"{noun}."), event["subject"]) for event in events]
