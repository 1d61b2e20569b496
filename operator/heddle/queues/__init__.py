"""The capacity tree: who may use which queue, and how much each gets."""
