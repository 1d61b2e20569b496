"""Making room for pods that do not fit: by evicting victims, or by waiting for pods to end."""
