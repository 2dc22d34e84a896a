default_backend: gke
backends:
  gke:
    pool: 1
    options: {kubeconfig: "@STATE@/pool.kubeconfig", requests: {cpus: 0.01}}
  gke-runc:
    plugin: gke
    pool: 1
    options: {kubeconfig: "@STATE@/pool.kubeconfig", requests: {cpus: 0.01}, runtime_class: none}
  gke-job:
    plugin: gke
    options: {kubeconfig: "@STATE@/job.kubeconfig", requests: {cpus: 0.01}, mode: job}
  gke-job-runc:
    plugin: gke
    options: {kubeconfig: "@STATE@/job.kubeconfig", requests: {cpus: 0.01}, mode: job, runtime_class: none}
  gke-disk:
    plugin: gke
    pool: 1
    options: {kubeconfig: "@STATE@/pool.kubeconfig", requests: {cpus: 0.01}, storage: disk}
