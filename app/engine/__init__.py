"""The writer, the transaction that a command works in, and the live state with its indexes."""
