"""What Berth remembers. A record is immutable: a change is a new record under the same key."""
