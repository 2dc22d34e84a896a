default_backend: openshell
backends:
  openshell:
    pool: 1
    options: {endpoint: "https://127.0.0.1:@PORT@", tls: "@STATE@/mtls", image: "python:3.11-slim"}
  openshell-old: {plugin: openshell, pool: 1, options: {endpoint: "unix://@STATE@/0.0/gateway.sock"}}
