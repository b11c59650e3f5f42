"""The writer, and a module per use case."""
