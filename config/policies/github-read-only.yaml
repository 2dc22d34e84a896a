# yaml-language-server: $schema=../policy.schema.json
# Any program may read from GitHub, and git may clone and fetch but not push.
version: 1
network_policies:
  github:
    endpoints:
      - {host: api.github.com, port: 443, protocol: rest, enforcement: enforce, access: read-only}
      - {host: codeload.github.com, port: 443, protocol: rest, enforcement: enforce, access: read-only}
      - {host: "*.githubusercontent.com", port: 443, protocol: rest, enforcement: enforce, access: read-only}
      - host: github.com
        port: 443
        protocol: rest
        enforcement: enforce
        rules:
          - allow: {method: GET, path: "/**"}
          - allow: {method: POST, path: "/*/*/git-upload-pack"}
    binaries:
      - path: /**
