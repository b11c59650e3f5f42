"""Starting work where it was placed, and stopping it. It needs a POSIX system."""

from berth.launch.launcher import Job, Launcher

__all__ = ["Job", "Launcher"]
