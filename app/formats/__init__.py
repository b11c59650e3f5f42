"""Outside file formats: bytes in, Berth's own types out. A reader raises only InvalidRequestError."""

from collections.abc import Callable

from app.formats import argo, bijux, csv_nodes, kubernetes_nodes, slurm_nodes, wfformat
from app.formats.inventory import Inventory
from app.graph.model import Graph
from app.ledger.model import NodeSpec
from app.settings import Limits

DAG_READERS: dict[str, Callable[[bytes, Limits, int | None], Graph]] = {
    "bijux": bijux.read,
    "wfformat": wfformat.read,
    "argo": argo.read,
}
"""Each takes the file, the limits, and the duration in milliseconds of a task that states none."""

NODE_READERS: dict[str, Callable[[bytes, Limits, str], list[NodeSpec]]] = {
    "kubernetes": kubernetes_nodes.read,
    "slurm": slurm_nodes.read,
    "csv": csv_nodes.read,
}
"""Each takes the file, the limits, and the pool of a node that names none."""

INVENTORY_READERS: dict[str, Callable[[bytes, Limits, str], Inventory]] = {
    "kubernetes": kubernetes_nodes.read_inventory,
    "slurm": slurm_nodes.read_inventory,
    "csv": csv_nodes.read_inventory,
}
"""As NODE_READERS, with the warnings beside the nodes."""
