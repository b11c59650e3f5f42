"""The API server, through the official client. That blocks, so it runs on threads of its own."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec

from app.errors import BerthError
from app.kubernetes.pod import Pod, read_pod
from app.settings import Settings

T = TypeVar("T")
RETRY_ANNOTATION = "berth/retry"
_THREADS = 16
_REQUEST_SECONDS = 10
_PAGE_PODS = 500
_WATCH_SECONDS = 15 * 60
_RESUME_SECONDS = 0.1
_SILENT_WATCH_SECONDS = 3 * 60
"""The API server sends a bookmark each minute, so a watch that is silent this long is dead."""
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class ClusterError(BerthError):
    code = "cluster_unavailable"

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.status = status

    @property
    def changed_nothing(self) -> bool:
        """After a timeout or a 5xx, the request may have taken effect all the same."""
        return self.status is not None and self.status < HTTPStatus.INTERNAL_SERVER_ERROR


class Cluster:
    def __init__(self, settings: Settings) -> None:
        """Reads only the credentials that the settings name. Raises ImportError without the extra."""
        from kubernetes import client, config

        configuration: Any = client.Configuration()
        loaders: Any = config
        if settings.kubeconfig is None:
            loaders.load_incluster_config(client_configuration=configuration)
        else:
            path = str(settings.kubeconfig)
            loaders.load_kube_config(path, client_configuration=configuration, persist_config=False)
        configuration.connection_pool_maxsize, configuration.retries = _THREADS + 1, 1
        self._api: Any = client.CoreV1Api(client.ApiClient(configuration))
        self._threads = ThreadPoolExecutor(_THREADS, "kubernetes")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._api.api_client.close()

    async def read(self, namespace: str, name: str) -> Pod:
        return read_pod(await self._call(self._api.read_namespaced_pod, name, namespace))

    async def bind(self, pod: Pod, node: str) -> None:
        """The UID makes sure that a later pod of the same name is not bound instead."""
        binding = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": node}}
        await self._call(self._api.create_namespaced_pod_binding, pod.name, pod.namespace, binding)

    async def touch(self, pod: Pod, text: str) -> None:
        """Change an annotation, which makes the scheduler try the pod again."""
        patch = {"metadata": {"uid": pod.uid, "annotations": {RETRY_ANNOTATION: text}}}
        await self._call(self._api.patch_namespaced_pod, pod.name, pod.namespace, patch)

    async def list_pods(self) -> tuple[list[Pod], str]:
        """Every pod that has not ended, and the version from which to watch."""
        list_page = partial(self._api.list_pod_for_all_namespaces, field_selector=_UNFINISHED)
        pods: list[Pod] = []
        cursor = None
        while True:
            page = await self._call(partial(list_page, limit=_PAGE_PODS, _continue=cursor))
            pods += await self._on_thread(list, map(read_pod, page["items"] or ()))
            if not (cursor := page["metadata"].get("continue")):
                return pods, page["metadata"]["resourceVersion"]

    async def watch(self, version: str) -> AsyncIterator[list[Pod]]:
        """Pods as they change, for a quarter of an hour. One that is deleted has `ended`.

        In a burst the API server hangs up on a reader that lags, so this goes on from where it had got to.
        """
        deadline = time.monotonic() + _WATCH_SECONDS
        while (seconds_left := int(deadline - time.monotonic())) > 0:
            begin = partial(
                self._api.list_pod_for_all_namespaces,
                watch=True,
                field_selector=_UNFINISHED,
                resource_version=version,
                allow_watch_bookmarks=True,
                timeout_seconds=seconds_left,
            )
            response = await self._on_thread(_open, begin, _SILENT_WATCH_SECONDS)
            changes = _changes(response, version)
            try:
                while change := await self._on_thread(partial(next, changes, None)):
                    pods, version = change
                    yield pods
            finally:
                with suppress(AttributeError, OSError):  # wakes the thread that reads, if it still does
                    response.connection.sock.shutdown(socket.SHUT_RDWR)
            await asyncio.sleep(_RESUME_SECONDS)

    async def _call(self, method: Callable[..., Any], *arguments: object) -> Any:
        def call() -> Any:
            response = _open(partial(method, *arguments), _REQUEST_SECONDS)
            with _as_cluster_errors():
                return msgspec.json.decode(response.data)

        return await self._on_thread(call)

    def _on_thread(self, function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)


def _open(request: Callable[..., Any], read_seconds: int) -> Any:
    """The raw response: the client's own models cost many times more than all else that Berth does."""
    with _as_cluster_errors():
        response = request(_preload_content=False, _request_timeout=(_REQUEST_SECONDS, read_seconds))
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise _refusal(response.status, response.data)
    return response


def _changes(response: Any, version: str) -> Iterator[tuple[list[Pod], str]]:
    rest = b""
    with _as_cluster_errors():
        for chunk in response.stream(None):
            *lines, rest = (rest + chunk).split(b"\n")
            pods = []
            for event in map(msgspec.json.decode, lines):
                if event["type"] == "ERROR":
                    raise _refusal(event["object"].get("code"), msgspec.json.encode(event["object"]))
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    pod = read_pod(event["object"])
                    pods.append(pod._replace(ended=True) if event["type"] == "DELETED" else pod)
            yield pods, version


@contextmanager
def _as_cluster_errors() -> Iterator[None]:
    from kubernetes.client.exceptions import ApiException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except ApiException as error:
        raise _refusal(error.status or None, error.body or "") from error
    except (HTTPError, OSError, msgspec.DecodeError) as error:
        raise ClusterError(f"The Kubernetes API did not answer ({type(error).__name__}).") from error


def _refusal(status: int | None, body: bytes | str) -> ClusterError:
    message = "no reason given"
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        message = msgspec.json.decode(body)["message"]
    return ClusterError(f"The Kubernetes API answered {status}: {message}.", status)
