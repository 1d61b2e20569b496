"""Heddle: node partitions, attributes, queues and placement constraints for Kubernetes."""
