"""The loops that join the engine to the API server."""
