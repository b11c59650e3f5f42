"""Slurm's three descriptions of a node: slurm.conf, the text of `scontrol show nodes`, and JSON."""
