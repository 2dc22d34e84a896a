# yaml-language-server: $schema=../policy.schema.json
# This policy allows no network access, which is the same as having no policy.
version: 1
network_policies: {}
