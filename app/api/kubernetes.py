"""The routes that kube-scheduler calls as an extender."""

import logging
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Path, Request, Response

from app.api.call import Call, Json
from app.api.guard import GuardedRoute
from app.api.routing import EXTENDERS, Router
from app.api.schemas.kubernetes import (
    ExtenderArgs,
    ExtenderBindingArgs,
    ExtenderBindingResult,
    ExtenderFilterResult,
    ExtenderHostPriority,
    ExtenderPreemptionArgs,
    ExtenderPreemptionResult,
)
from app.errors import BerthError, ForbiddenError, UnauthenticatedError
from app.kubernetes.extender import Extender
from app.kubernetes.pod import read_pod

logger = logging.getLogger(__name__)
PoolName = Annotated[str, Path(description="The pool that the cluster's nodes are in.")]


class ExtenderRoute(GuardedRoute):
    """On any status but 200 the scheduler writes its URL, token and all, into the pod's status."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer_in_the_body(request: Request) -> Response:
            try:
                return await handle(request)
            except UnauthenticatedError:
                raise
            except BerthError as error:
                came_in_a_url = request.headers.get("authorization", "").lower().startswith("basic ")
                if isinstance(error, ForbiddenError) and not came_in_a_url:
                    raise
                logger.info("%s failed: %s", self.name, error.code)
                return Json(self._failure(error.detail))
            except Exception:
                logger.exception("%s failed", self.name)
                return Json(self._failure("An internal error occurred; see the server's log."))

        return answer_in_the_body

    def _failure(self, detail: str) -> object:
        # Not the signature of a reason: the scheduler retries an error by itself.
        error = f"Berth failed: {detail}"
        if self.response_model is ExtenderFilterResult:
            return ExtenderFilterResult(
                NodeNames=None, Nodes=None, FailedNodes={}, FailedAndUnresolvableNodes={}, Error=error
            )
        if self.response_model is ExtenderPreemptionResult:
            return ExtenderPreemptionResult(NodeNameToMetaVictims={})
        return ExtenderBindingResult(Error=error) if self.response_model is ExtenderBindingResult else []


router = Router("Kubernetes", "/v1/kubernetes", ExtenderRoute)


def _extender(call: Call) -> Extender:
    extender: Extender = call.scope["state"]["extender"]
    return extender


@router.post("/{pool}/filter", EXTENDERS)
async def filter_nodes_for_pod(call: Call, pool: PoolName, args: ExtenderArgs) -> Json[ExtenderFilterResult]:
    """Keep the nodes on which the pod could be booked from now on. Any trouble is a 200 with `Error`."""
    names = args.names
    objections = await _extender(call).filter(call.caller, pool, read_pod(args.pod), names)
    items = [node for node in args.node_objects if node["metadata"]["name"] not in objections]
    return Json(
        ExtenderFilterResult(
            NodeNames=None if args.node_names is None else [name for name in names if name not in objections],
            Nodes=None if args.nodes is None else {"items": items},
            FailedNodes={name: why.reason for name, why in objections.items() if not why.is_lasting},
            FailedAndUnresolvableNodes={
                name: why.reason for name, why in objections.items() if why.is_lasting
            },
            Error="",
        )
    )


@router.post("/{pool}/prioritize", EXTENDERS)
async def prioritize_nodes_for_pod(
    call: Call, pool: PoolName, args: ExtenderArgs
) -> Json[list[ExtenderHostPriority]]:
    """Score the nodes by the pool's strategy. Any trouble is a 200 with an empty list."""
    scores = await _extender(call).prioritize(call.caller, pool, read_pod(args.pod), args.names)
    return Json([ExtenderHostPriority(Host=name, Score=score) for name, score in scores.items()])


@router.post("/{pool}/preempt", EXTENDERS)
async def vet_evictions_for_pod(
    call: Call, pool: PoolName, args: ExtenderPreemptionArgs
) -> Json[ExtenderPreemptionResult]:
    """Keep the evictions after which the pod could be booked. Any trouble is a 200 that keeps none."""
    victims = args.victims
    candidates = {node: each.uids for node, each in victims.items()}
    nodes = await _extender(call).preempt(call.caller, pool, read_pod(args.pod), candidates)
    return Json(
        ExtenderPreemptionResult(
            NodeNameToMetaVictims={
                node: {
                    "Pods": [{"UID": uid} for uid in candidates[node]],
                    "NumPDBViolations": victims[node].budget_violations,
                }
                for node in nodes
            }
        )
    )


@router.post("/{pool}/bind", EXTENDERS)
async def bind_pod(call: Call, pool: PoolName, args: ExtenderBindingArgs) -> Json[ExtenderBindingResult]:
    """Book the pod on the node, and bind it there. Any trouble is a 200 with `Error`."""
    with call.counting_refusals("pod"):
        await _extender(call).bind(call.caller, pool, args.namespace, args.name, args.uid, args.node)
    call.count_decision("pod", "admitted")
    return Json(ExtenderBindingResult(Error=""))
