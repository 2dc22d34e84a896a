# Agents and the server run in the namespace `sandhost`. The namespace `sandboxes` holds only
# sandboxes, and has no network.
apiVersion: v1
kind: Namespace
metadata:
  name: sandhost
---
apiVersion: v1
kind: Namespace
metadata:
  name: sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
