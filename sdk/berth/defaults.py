"""What holds when nothing else is given."""

URL = "http://127.0.0.1:8000"
POOL = TENANT = "default"
TTL_SECONDS = 60
"""A lease, and so the longest outage that running work rides out."""
GRACE_SECONDS = 10
"""The time between TERM and KILL."""
