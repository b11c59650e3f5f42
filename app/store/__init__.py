"""Records, tables and queries. No decisions."""
