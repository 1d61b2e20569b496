"""The scheduling cycle, and the pods that wait for it."""
