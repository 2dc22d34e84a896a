# This quota has room for 100 sandboxes with the default requests and limits.
apiVersion: v1
kind: ResourceQuota
metadata: {name: sandboxes, namespace: sandboxes}
spec:
  hard:
    pods: "100"
    count/jobs.batch: "100"
    configmaps: "120"
    requests.cpu: "10"
    requests.memory: 25Gi
    limits.cpu: "200"
    limits.memory: 225Gi
