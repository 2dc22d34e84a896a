# Apply this if sandboxes select a GKE compute class. It lets the host read the CPU architecture of
# a pod's node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sandhost-nodes}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sandhost-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandhost-nodes}
subjects:
  - {kind: ServiceAccount, name: sandhost, namespace: sandhost}
