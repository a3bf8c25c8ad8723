"""Text files as a source of records."""
