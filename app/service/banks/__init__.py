"""Slice banks: blocks of a pool, cut into equal slices that are handed out at once."""
