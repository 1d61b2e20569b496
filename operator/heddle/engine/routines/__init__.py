"""Work that takes several requests, written without I/O so that the operator and the simulator both run it."""
