"""Searches that propose holds. The verifier in `ledger` decides. Pure: no HTTP, SQL or clock."""
