"""A throwaway cluster: a real control plane with simulated nodes."""
