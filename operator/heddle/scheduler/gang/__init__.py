"""Placing several pods in one decision: gangs, and the batches of `handler: Processor`."""
