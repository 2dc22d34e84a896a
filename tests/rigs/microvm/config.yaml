default_backend: microvm
timeout: 3m # Emulation is slow.
backends:
  microvm: {pool: 1, options: {accel: tcg, image: test, cache: "@CACHE@/microvm"}}
  microvm-disk:
    plugin: microvm
    pool: 1
    options: {accel: tcg, image: test, cache: "@CACHE@/microvm", storage: disk}
