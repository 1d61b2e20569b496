"""Reports a node's own attributes, as labels."""
