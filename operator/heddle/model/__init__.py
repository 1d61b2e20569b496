"""What Kubernetes sends, as compact records, and the effects that the core asks for."""
