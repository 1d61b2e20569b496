"""The pods that wait, and the order in which they are tried."""
