"""The built-in scheduling rules, one to a file."""
