"""The public operations: each checks its arguments, then chooses a kernel."""
