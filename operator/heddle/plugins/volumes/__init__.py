"""The rules for pods with storage."""
