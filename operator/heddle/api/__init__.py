"""What people write: the custom resources and the operator's configuration."""
