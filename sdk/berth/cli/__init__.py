"""The `berth` command, as far as it is a client of the API."""
