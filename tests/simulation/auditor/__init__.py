"""Checks of what was committed. They read the records' fields, and use none of the ledger's arithmetic."""
