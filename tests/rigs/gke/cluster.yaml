# These objects stand in for what GKE Sandbox provides. Each mode also gets a service account that
# has that mode's Role, and the rights that both modes share. The user in the group pool-users has
# only the Role.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: gvisor}
handler: gvisor
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: pool, namespace: sandhost}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: job, namespace: sandhost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rig-pool, namespace: sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandhost-pool}
subjects:
  - {kind: ServiceAccount, name: pool, namespace: sandhost}
  - {kind: Group, name: pool-users}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rig-job, namespace: sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandhost-job}
subjects:
  - {kind: ServiceAccount, name: job, namespace: sandhost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rig-canary, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandhost-canary}
subjects:
  - {kind: ServiceAccount, name: pool, namespace: sandhost}
  - {kind: ServiceAccount, name: job, namespace: sandhost}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rig-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandhost-nodes}
subjects:
  - {kind: ServiceAccount, name: pool, namespace: sandhost}
  - {kind: ServiceAccount, name: job, namespace: sandhost}
