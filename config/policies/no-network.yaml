# yaml-language-server: $schema=../policy.schema.json
# Nothing is reachable, as with no policy.
version: 1
network_policies: {}
