"""Starting work where it was placed, and stopping it."""
