apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
clusterDNS: [10.244.255.10]
clusterDomain: cluster.local
enableServer: false
# No image can be pulled again.
imageGCHighThresholdPercent: 100
# The rest saves time under emulation.
cpuManagerReconcilePeriod: 10m
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
runtimeRequestTimeout: 5m
volumeStatsAggPeriod: 1h
