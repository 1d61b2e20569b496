"""One live, read-only page."""
