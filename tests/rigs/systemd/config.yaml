# This config is for a host inside the rig's VM.
default_backend: local
timeout: 3m # Emulation is slow.
backends:
  local: {options: {python: /usr/bin/python3, isolation: namespaces}}
