"""Placing many members at once in what some nodes have free. `search` is the way in."""
