"""The `croupier` command: argument parsing, progress bars and plots."""
