# yaml-language-server: $schema=../policy.schema.json
# This policy lets npm download packages. It allows encoded slashes, because the URL of a scoped
# package contains %2F.
version: 1
network_policies:
  npm:
    endpoints:
      - {host: registry.npmjs.org, port: 443, protocol: rest, enforcement: enforce, access: read-only, allow_encoded_slash: true}
    binaries:
      - path: /**/node
