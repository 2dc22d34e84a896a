apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://@STATE@/containerd.sock
cgroupDriver: cgroupfs
cgroupRoot: /@INSTANCE@
failSwapOn: false
# Without this setting, cgroup v2 kills a whole container when one process runs out of memory.
singleProcessOOMKill: true
podPidsLimit: 2000
makeIPTablesUtilChains: false
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi, nodefs.available: 1Mi}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
