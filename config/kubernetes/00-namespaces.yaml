# Agent servers run in the first. The second has no network, and holds only sandboxes.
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
