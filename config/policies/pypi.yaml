# yaml-language-server: $schema=../policy.schema.json
# This policy lets pip and uv download from PyPI. For a company's own mirror, see docs/proxy.md.
version: 1
network_policies:
  pypi:
    endpoints:
      - {host: pypi.org, port: 443, protocol: rest, enforcement: enforce, access: read-only}
      - {host: files.pythonhosted.org, port: 443, protocol: rest, enforcement: enforce, access: read-only}
    binaries:
      - path: /**/python3*
      - path: /**/uv
