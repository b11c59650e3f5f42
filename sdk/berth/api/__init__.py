"""The API, a module a noun: its replies, and its operations."""
