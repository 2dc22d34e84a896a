default_backend: local
backends:
  local: {options: {python: /usr/bin/python3, isolation: namespaces}}
  unforked: {plugin: local, options: {python: /usr/bin/python3, isolation: namespaces, fork: false}}
  fallback: {plugin: local, options: {python: /usr/bin/python3, isolation: landlock}}
  fallback-abi2: {plugin: local, options: {python: /usr/bin/python3, isolation: landlock, max_landlock_abi: 2}}
  fallback-abi4: {plugin: local, options: {python: /usr/bin/python3, isolation: landlock, max_landlock_abi: 4}}
  local-disk: {plugin: local, options: {python: /usr/bin/python3, isolation: namespaces, storage: disk}}
  fallback-disk: {plugin: local, options: {python: /usr/bin/python3, isolation: landlock, storage: disk}}
