"""The whole service under random commands and faults. docs/benchmarks/simulation.md has the method."""
