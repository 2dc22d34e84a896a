# The host reaches a sandbox through the API server, so a sandbox needs no network at all.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all, namespace: sandboxes}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
