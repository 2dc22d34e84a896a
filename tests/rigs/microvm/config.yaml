default_backend: microvm
backends:
  microvm: {pool: 1, options: {accel: tcg, image: test, cache: "@CACHE@/microvm"}}
