"""Thin HTTP routes and their schemas, a module per noun."""
