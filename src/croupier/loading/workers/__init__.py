"""Worker processes, which run the caller's code for a Loader."""
