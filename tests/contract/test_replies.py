"""Replies keep to the document in states that generated requests seldom reach: queued, degraded, running."""

import re

import jsonschema_rs

from examples import lively
from tests.harness import expect


class Inspector:
    """An httpx hook that holds every reply to the schema of its route and status."""

    def __init__(self, document):
        self.document = document
        self.inspected = set()

    def __call__(self, response):
        operation = self._operation(response.request)
        media = operation["responses"][str(response.status_code)]["content"]
        schema = media[response.headers["content-type"]]["schema"] | {
            "components": self.document["components"]
        }
        response.read()
        jsonschema_rs.Draft202012Validator(schema, validate_formats=True).validate(response.json())
        if response.is_success:
            self.inspected.add(operation["operationId"])

    def _operation(self, request):
        return next(
            methods[request.method.lower()]
            for path, methods in self.document["paths"].items()
            if request.method.lower() in methods
            and re.fullmatch(re.sub(r"{\w+}", "[^/]+", path), request.url.path)
        )


def test_all_that_can_be_read_of_a_busy_cluster_fits_the_document(berth):
    document = expect(berth.get("/openapi.json"), 200)
    inspector = Inspector(document)
    berth.event_hooks["response"] = [inspector]
    lively.populate(berth)
    expect(berth.post("/v1/tokens", json={"role": "viewer"}), 201)
    reads = {
        path: methods["get"]["operationId"]
        for path, methods in document["paths"].items()
        if "get" in methods and "application/json" in methods["get"]["responses"]["200"]["content"]
    }

    def read_all(pattern):
        """A parameter in a path takes its values from the list before it."""
        listing, parameter, rest = re.fullmatch(r"([^{]*)(?:/{(\w+)}(.*))?", pattern).groups()
        reply = expect(berth.get(listing.replace("/summaries", "") if parameter else listing), 200)
        for item in reply["items"][:5] if parameter else ():
            read_all(f"{listing}/{item[parameter]}{rest}")

    for path in reads:
        read_all(path)
    assert set(reads.values()) - inspector.inspected == set()
