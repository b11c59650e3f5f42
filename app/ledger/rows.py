"""The rows that every fleet's matrix begins with, and the resources that have no row of their own."""

from app.ledger.amounts import GPU, GPU_MEMORY, MEMBW_READ, MEMBW_WRITE

MEMBERS_ROW = 0
"""Counts a node's members. An exclusive member counts as the most that there can be."""
MOST_MEMBERS = 2**40
MEMBW_ROW = 1
"""With limits R and W a node has R*W, and a demand of r and w takes r*W + w*R."""
NOT_PLAIN = frozenset((GPU, GPU_MEMORY, MEMBW_READ, MEMBW_WRITE))
