# yaml-language-server: $schema=../policy.schema.json
# npm may download. A scoped package has %2F in its path.
version: 1
network_policies:
  npm:
    endpoints:
      - {host: registry.npmjs.org, port: 443, protocol: rest, enforcement: enforce, access: read-only, allow_encoded_slash: true}
    binaries:
      - path: /**/node
