default_backend: docker
backends:
  docker: {pool: 1, options: {host: "unix://@STATE@/docker.sock"}}
  docker-gvisor: {plugin: docker, pool: 1, options: {host: "unix://@STATE@/docker.sock", runtime: runsc}}
  docker-tls: {plugin: docker, pool: 1, options: {host: "tcp://127.0.0.1:@PORT@", tls: "@STATE@/client"}}
  docker-disk: {plugin: docker, pool: 1, options: {host: "unix://@STATE@/docker.sock", storage: disk}}
  docker-gvisor-disk:
    plugin: docker
    pool: 1
    options: {host: "unix://@STATE@/docker.sock", runtime: runsc, storage: disk}
