"""The in-memory cluster: nodes as columns, allocations, and the ledgers that follow them."""
