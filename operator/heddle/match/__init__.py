"""One expression tree, and what compiles to it."""
