"""The API server, over aiohttp. The official client's calls block, and cost more than deciding a pod."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import msgspec

from app.errors import BerthError
from app.kubernetes.credentials import Credentials
from app.kubernetes.job import read_job
from app.kubernetes.node_rules import read_node
from app.kubernetes.outcome import Write
from app.kubernetes.pod import BOOKING, Pod, pod_path, read_pod

if TYPE_CHECKING:
    from aiohttp import ClientResponse

T = TypeVar("T")
RETRY_ANNOTATION = "berth/retry"
_JSON = "application/json"
_MERGE = "application/merge-patch+json"
_CONNECTIONS = 64
_REQUEST_SECONDS = 10
_PAGE_ITEMS = 500
_WATCH_SECONDS = 15 * 60
_RESUME_SECONDS = 0.1
_STREAM_SECONDS = 45
_SILENT_WATCH_SECONDS = 60
"""The API server is asked to end each stream sooner, so one that is silent this long is dead."""


class ClusterError(BerthError):
    code = "cluster_unavailable"

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.status = status

    @property
    def changed_nothing(self) -> bool:
        """After a timeout or a 5xx, the request may have taken effect all the same."""
        return self.status is not None and self.status < HTTPStatus.INTERNAL_SERVER_ERROR


class Collection(NamedTuple, Generic[T]):
    """Some objects of one kind, and how to read each."""

    path: str
    selectors: Mapping[str, str]
    read: Callable[[dict[str, Any]], T]


def unfinished_pods(node: str | None = None) -> Collection[Pod]:
    on_node = f",spec.nodeName={node}" if node else ""
    selector = f"status.phase!=Succeeded,status.phase!=Failed{on_node}"
    return Collection("/api/v1/pods", {"fieldSelector": selector}, read_pod)


JOBS = Collection("/apis/batch/v1/jobs", {}, read_job)
NODE_RULES = Collection("/api/v1/nodes", {}, read_node)


class Cluster:
    def __init__(self, credentials: Credentials) -> None:
        """On the event loop. Raises ImportError without the extra."""
        import aiohttp

        self.errors: dict[str, str] = {}
        """Why each collection could not be read the last time, by its path."""
        self._credentials = credentials
        self._failures = (aiohttp.ClientError, OSError, msgspec.DecodeError)
        self._request_timeout = aiohttp.ClientTimeout(connect=_REQUEST_SECONDS, sock_read=_REQUEST_SECONDS)
        self._watch_timeout = aiohttp.ClientTimeout(connect=_REQUEST_SECONDS, sock_read=_SILENT_WATCH_SECONDS)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_CONNECTIONS), cookie_jar=aiohttp.DummyCookieJar()
        )

    async def close(self) -> None:
        await self._session.close()

    async def read_pod(self, namespace: str, name: str) -> Pod:
        return read_pod(await self._fetch("GET", pod_path(namespace, name)))

    async def find(self, path: str, uid: str) -> dict[str, Any] | None:
        """The object as it is now, or None if it has gone."""
        try:
            document = await self._fetch("GET", path)
        except ClusterError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        return document if document["metadata"]["uid"] == uid else None

    async def bind(self, pod: Pod, node: str) -> None:
        """The UID makes sure that a later pod of the same name is not bound instead."""
        annotations = {BOOKING: pod.booking} if pod.booking else {}  # the API server copies these to the pod
        metadata = {"name": pod.name, "uid": pod.uid, "annotations": annotations}
        await self._send(
            "POST", f"{pod.path}/binding", {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        )

    async def touch(self, pod: Pod, text: str) -> None:
        """Change an annotation, which makes the scheduler try the pod again."""
        patch = {"metadata": {"uid": pod.uid, "annotations": {RETRY_ANNOTATION: text}}}
        await self._send("PATCH", pod.path, patch, _MERGE)

    async def write(self, write: Write) -> bool:
        """False if the object has changed or gone since it was seen. A pod is deleted with its own grace."""
        seen = {"uid": write.target.uid, "resourceVersion": str(write.target.version)}
        try:
            if write.verb == "delete":
                await self._send("DELETE", write.target.path, {"preconditions": seen})
            else:
                patch = {**write.patch, "metadata": write.patch["metadata"] | seen}
                await self._send("PATCH", write.target.path, patch, _MERGE)
        except ClusterError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                return False
            raise
        return True

    async def put_event(self, event: Mapping[str, Any]) -> None:
        path = "/api/v1/namespaces/{namespace}/events/{name}".format_map(event["metadata"])
        await self._send(
            "PATCH", f"{path}?fieldManager=berth&force=true", event, "application/apply-patch+yaml"
        )

    async def review_token(self, token: str, audience: str) -> dict[str, Any]:
        """The user whose token it is. Empty if it is not valid for that audience."""
        review = {"spec": {"token": token, "audiences": [audience]}}
        status = (await self._fetch("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review))["status"]
        return (
            status["user"] if status.get("authenticated") and audience in status.get("audiences", ()) else {}
        )

    async def list_all(self, collection: Collection[T]) -> tuple[list[T], str]:
        """The objects, and the version from which to watch."""
        items: list[T] = []
        query = {**collection.selectors, "limit": str(_PAGE_ITEMS)}
        while True:
            async with self._reading(collection.path, query) as response:
                page = await asyncio.to_thread(msgspec.json.decode, await response.read())
            items += await asyncio.to_thread(list, map(collection.read, page["items"] or ()))
            if not (cursor := page["metadata"].get("continue")):
                return items, page["metadata"]["resourceVersion"]
            query["continue"] = cursor

    async def watch(self, collection: Collection[T], version: str) -> AsyncIterator[tuple[T, bool]]:
        """Each object as it changes, and whether it has left the collection, for a quarter of an hour.

        In a burst the API server hangs up on a reader that lags, so this goes on from where it had got to.
        """
        deadline = time.monotonic() + _WATCH_SECONDS
        query = {**collection.selectors, "watch": "true", "allowWatchBookmarks": "true"}
        while (seconds_left := int(deadline - time.monotonic())) > 0:
            query |= {"resourceVersion": version, "timeoutSeconds": str(min(seconds_left, _STREAM_SECONDS))}
            async with self._reading(collection.path, query) as response:
                async for event in _events(response):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        yield collection.read(event["object"]), event["type"] == "DELETED"
            await asyncio.sleep(_RESUME_SECONDS)

    @asynccontextmanager
    async def _reading(self, path: str, query: Mapping[str, str]) -> AsyncIterator["ClientResponse"]:
        try:
            async with self._request("GET", path, query) as response:
                self.errors.pop(path, None)
                yield response
        except ClusterError as error:
            self.errors[path] = error.detail
            raise

    async def _fetch(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        async with self._request(method, path, body=body) as response:
            return msgspec.json.decode(await response.read(), type=dict[str, Any])

    async def _send(self, method: str, path: str, body: object, media_type: str = _JSON) -> None:
        async with self._request(method, path, body=body, media_type=media_type) as response:
            await response.read()  # or the connection cannot be used again

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        media_type: str = _JSON,
    ) -> AsyncIterator["ClientResponse"]:
        try:
            access = await self._credentials.current()
            async with self._session.request(
                method,
                access.url + path,
                params=query,
                data=msgspec.json.encode(body) if body else None,
                headers=access.headers | ({"Content-Type": media_type} if body else {}),
                ssl=access.tls,
                server_hostname=access.server_name,
                proxy=access.proxy,
                allow_redirects=False,
                timeout=self._watch_timeout if query and "watch" in query else self._request_timeout,
            ) as response:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise _refusal(response.status, await response.read())
                yield response
        except self._failures as error:
            raise ClusterError(f"The Kubernetes API did not answer ({type(error).__name__}).") from error


async def _events(response: "ClientResponse") -> AsyncIterator[dict[str, Any]]:
    rest = b""
    async for chunk in response.content.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for event in map(msgspec.json.decode, lines):
            if event["type"] == "ERROR":
                raise _refusal(event["object"].get("code"), msgspec.json.encode(event["object"]))
            yield event


def _refusal(status: int | None, body: bytes) -> ClusterError:
    message = "no reason given"
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        message = msgspec.json.decode(body)["message"]
    return ClusterError(f"The Kubernetes API answered {status}: {message}.", status)
