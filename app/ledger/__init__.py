"""Accounts for holds and verifies them. Pure: no HTTP, SQL or clock. Start with `model` and `ledger`."""
