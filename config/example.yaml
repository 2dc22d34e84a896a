# yaml-language-server: $schema=sandhost.schema.json
# An example config with two backends. docs/configuration.md describes each key.
default_backend: local
timeout: 30s
retry: {attempts: 3, backoff: 200ms}
limits: {memory: 1GiB, cpus: 2, processes: 256, disk: 1GiB, output: 1MiB}
languages:
  perl: {command: [perl, "{file}"], file: main.pl}
backends:
  local:
    pool: 4
    options: {python: /usr/bin/python3, preload: [json]}
  strict:
    plugin: local
    timeout: 5s
    limits: {memory: 256MiB}
    options: {isolation: namespaces, fork: false}
routes:
  - {when: {labels: {trust: none}}, backend: strict}
