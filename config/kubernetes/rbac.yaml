# One Role for each mode. Take out the binding of the mode that you do not use.
apiVersion: v1
kind: ServiceAccount
metadata: {name: sandhost, namespace: sandhost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandhost-pool, namespace: sandboxes}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  # A WebSocket begins with a GET. Newer API servers ask for `create` as well.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get, list, delete]}
  # Events alone say why a pod cannot start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandhost-job, namespace: sandboxes}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sandhost-pool, namespace: sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandhost-pool}
subjects:
  - {kind: ServiceAccount, name: sandhost, namespace: sandhost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sandhost-job, namespace: sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandhost-job}
subjects:
  - {kind: ServiceAccount, name: sandhost, namespace: sandhost}
