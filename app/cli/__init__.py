"""The commands that need the server's code. The rest of the `berth` command is in sdk/."""
