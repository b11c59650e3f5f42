"""Generators of random commands. Each takes the world, and returns a step or, if it has no target, None."""
