version: 0.1
storage: {filesystem: {rootdirectory: /var/lib/registry}}
http: {addr: "127.0.0.1:5000"}
auth: {htpasswd: {realm: rig, path: "@STATE@/htpasswd"}}
