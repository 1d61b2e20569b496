apiVersion: v2
name: heddle
description: Node partitions, node attributes, capacity queues and placement constraints for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
