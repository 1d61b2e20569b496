"""What the policies and a pod's own labels decide for it."""
