"""A module per outside file format: bytes in, Berth's own types out."""
