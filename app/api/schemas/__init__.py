"""What goes over the wire: pydantic models for what comes in, typed dicts for what goes out."""
