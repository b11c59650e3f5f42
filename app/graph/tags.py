"""What a task's tags add to its demand: GPUs, and the kind of accelerator that its node must have."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from app.errors import quoted
from app.ledger.amounts import CARD, GPU, GPU_MEMORY
from app.ledger.model import Demand

ACCELERATOR_LABEL = "accelerator"

_COUNTED = re.compile(r"gpu:0*([0-9]{1,10})")
_MOST_GPUS = 2**32 - 1  # in millionths of a card this is still under the largest amount, 2^53


def apply_tags(demand: Demand, tags: Sequence[str]) -> Demand:
    """An amount of `gpu` or `gpu_memory` wins over tags. Raises ValueError if the selector disagrees."""
    if not tags:
        return demand
    resources, selector = dict(demand.resources), dict(demand.selector)
    if GPU not in resources and GPU_MEMORY not in resources:
        resources[GPU] = CARD * max(_gpu_count(tag) or 0 for tag in tags)
    takes_gpu = bool(resources.get(GPU) or resources.get(GPU_MEMORY))
    accelerator = next(filter(None, map(_accelerator, tags)), None)
    if accelerator and accelerator != GPU:
        if accelerator not in selector.get(ACCELERATOR_LABEL, (accelerator,)):
            raise ValueError(
                f"the tags ask for the accelerator {quoted(accelerator)}, which the selector rules out; "
                "remove one of the two"
            )
        selector[ACCELERATOR_LABEL] = (accelerator,)
    tagged = Demand.of(resources, selector)
    on_gpu_node = demand.on_gpu_node or (accelerator == GPU and not takes_gpu)
    return replace(demand, resources=tagged.resources, selector=tagged.selector, on_gpu_node=on_gpu_node)


def _gpu_count(tag: str) -> int | None:
    """None for a tag that says nothing of GPUs, which is not the same as `gpu:0`."""
    if tag in ("gpu", "accelerator:gpu"):
        return 1
    match = _COUNTED.fullmatch(tag)
    return int(match[1]) if match and int(match[1]) <= _MOST_GPUS else None


def _accelerator(tag: str) -> str:
    if _gpu_count(tag) is not None:
        return GPU
    kind, _, name = tag.partition(":")
    return name.strip() if kind == "accelerator" else ""
