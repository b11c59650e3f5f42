"""GPUs that pods get without a `gpu` quota counting them."""

import logging
from functools import lru_cache

from app.kubernetes.pod import Pod

logger = logging.getLogger(__name__)
_GPU_NAMES = ("nvidia.com/gpu.", "nvidia.com/mig-", "amd.com/", "gpu.intel.com/")


def warn_of_uncounted_gpus(pod: Pod) -> None:
    for resource in pod.resources:
        if resource.startswith(_GPU_NAMES):
            _warn_once(pod.namespace, f"ask for {resource!r}", "give that name a quota of its own")
    if pod.has_device_claims:
        _warn_once(pod.namespace, "have resource claims", "limit those with a ResourceQuota")


@lru_cache(maxsize=1_024)
def _warn_once(namespace: str, how: str, advice: str) -> None:
    logger.warning("Pods in namespace %r %s, which a gpu quota does not count; %s", namespace, how, advice)
