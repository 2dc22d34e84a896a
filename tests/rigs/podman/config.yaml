default_backend: podman
backends:
  podman: {plugin: docker, pool: 1, options: {host: "unix://@STATE@/rootful/podman.sock"}}
  podman-rootless: {plugin: docker, pool: 1, options: {host: "unix://@STATE@/rootless/podman.sock"}}
  podman-rootless-disk:
    plugin: docker
    pool: 1
    options: {host: "unix://@STATE@/rootless/podman.sock", storage: disk}
