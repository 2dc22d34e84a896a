# The gke backend's modes, `pool` and `job`, each have a Role. Remove the RoleBinding of the mode
# that you do not use.
apiVersion: v1
kind: ServiceAccount
metadata: {name: sandhost, namespace: sandhost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandhost-pool, namespace: sandboxes}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  # Exec over a WebSocket begins with a GET request. Newer API servers also require `create`.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get, list, delete]}
  # Some of the reasons why a pod cannot start appear only in events.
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
---
# Both modes prove that a sandbox has no network by the addresses at which the API server is ready.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandhost-canary, namespace: default}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sandhost-canary, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandhost-canary}
subjects:
  - {kind: ServiceAccount, name: sandhost, namespace: sandhost}
