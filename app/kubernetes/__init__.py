"""Binding pods and watching them."""
