"""Reservations: admission, changes, and the states that they pass through."""
