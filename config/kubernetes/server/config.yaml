# The server's config. docs/server.md describes the keys under `server`.
apiVersion: v1
kind: ConfigMap
metadata: {name: sandhost, namespace: sandhost}
data:
  config.yaml: |
    backends:
      gke:
        options: {namespace: sandboxes}
    sessions: {max_open: 1024}
    server:
      listen: :7070
      metrics: :9090
      drain_timeout: 5m
      tls: {certificate: /run/tls/tls.crt, key: /run/tls/tls.key}
      clients:
        agents: {token_file: /run/tokens/agents}
