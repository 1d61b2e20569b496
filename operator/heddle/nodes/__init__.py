"""Which labels and taints each node should have, and when its pods must leave."""
