"""Starting and stopping the connection to the cluster that the settings name."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from app.engine.writer import Writer
from app.kubernetes.cluster import Cluster
from app.kubernetes.controller import Controller
from app.kubernetes.credentials import Credentials
from app.kubernetes.extender import Extender
from app.kubernetes.node_tracker import NodeTracker
from app.kubernetes.pod_tracker import PodTracker
from app.kubernetes.workloads import Workloads
from app.settings import Settings

logger = logging.getLogger(__name__)
_INSTALL = "install berth-server[kubernetes] from Berth's clone or wheel"


@asynccontextmanager
async def running(writer: Writer, settings: Settings) -> AsyncIterator[Extender]:
    """The extender, with the cluster being followed meanwhile if the settings name one."""
    cluster = await _connect(settings)
    if isinstance(cluster, str):
        if settings.kubernetes_node_pool is not None:
            logger.error("BERTH_KUBERNETES_NODE_POOL is set, but no nodes are watched. %s", cluster)
        yield Extender(writer, cluster)
        return
    workloads = Workloads()
    controller = Controller(writer, cluster, workloads, settings.kubernetes_bind_timeout_seconds)
    pods = PodTracker(writer, cluster, workloads)
    tasks = [asyncio.create_task(pods.run()), asyncio.create_task(controller.run())]
    if (pool := settings.kubernetes_node_pool) is not None:
        nodes = NodeTracker(writer, cluster, pool, settings.kubernetes_node_selector)
        tasks.append(asyncio.create_task(nodes.run()))
    try:
        yield Extender(writer, pods)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await cluster.close()


async def _connect(settings: Settings) -> Cluster | str:
    """The rest of Berth serves on without a cluster, so a failure here is a sentence for bind to answer."""
    if not settings.follows_a_cluster:
        return (
            f"Binding needs a cluster: {_INSTALL}, and set BERTH_KUBECONFIG or BERTH_KUBERNETES_IN_CLUSTER."
        )
    try:
        return Cluster(await asyncio.to_thread(Credentials, settings))
    except ImportError:
        advice = f"Binding needs the Kubernetes client: {_INSTALL}."
        logger.error(advice)
    except Exception as error:  # the client's loaders raise whatever a broken file happens to cause
        setting = "BERTH_KUBERNETES_IN_CLUSTER" if settings.kubeconfig is None else "BERTH_KUBECONFIG"
        advice = f"The cluster's credentials could not be read; check {setting} and restart."
        logger.error("%s (%s)", advice, type(error).__name__)  # the error's text may quote a secret
    return advice
