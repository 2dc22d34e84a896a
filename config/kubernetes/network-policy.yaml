# Denies all traffic to and from sandboxes. The host reaches a sandbox through the API server, so a
# sandbox needs no network.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all, namespace: sandboxes}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
