"""Evicts running pods that should no longer be where they are."""
