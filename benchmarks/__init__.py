"""Benchmarks. Each audits its own result and prints Markdown tables."""
