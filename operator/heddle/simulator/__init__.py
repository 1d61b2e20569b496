"""A cluster in memory, in virtual time, around the real engine. `plan`, the unit tests and benchmarks run on it."""
