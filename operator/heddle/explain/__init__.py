"""Answers questions about a cluster by running the operator's own core on it. Still no I/O and no clock."""
