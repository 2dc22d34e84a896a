default_backend: microvm-arm64
timeout: 3m # Emulation is slow.
backends:
  microvm-arm64:
    plugin: microvm
    pool: 1
    options: {accel: tcg, image: test, cache: "@CACHE@/microvm-arm64"}
