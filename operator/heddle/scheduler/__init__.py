"""Takes waiting pods in order, and finds each a node or a reason. `scheduler.py` is the place to start."""
