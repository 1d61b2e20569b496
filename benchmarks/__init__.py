"""Races Heddle against kube-scheduler."""
