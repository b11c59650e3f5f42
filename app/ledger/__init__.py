"""Amounts, holds, timelines and the one fit. Pure: no HTTP, SQL or clock."""
