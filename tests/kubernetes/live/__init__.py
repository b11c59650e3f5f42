"""Tests against one real control plane, whose cluster has nodes n1 and n2 of 8 cores each."""
