# A managed cluster with an autoscaler, whose node image has the driver. The label is that of EKS's p5 nodes:
# docs/platforms.md has what differs on GKE and AKS.
image:
  repository: registry.example.com/gpuward

gpuNodes: {node.kubernetes.io/instance-type: p5.48xlarge}

pool:
  name: p5
  # Change it to Enforce once gpuward doctor and the pool's status show nothing that surprises you.
  mode: Observe
  spec:
    verification: {gpus: 8}
    # cluster-autoscaler knows these prefixes without a flag.
    taints:
      unverified: startup-taint.cluster-autoscaler.kubernetes.io/gpuward-unverified
      quarantined: status-taint.cluster-autoscaler.kubernetes.io/gpuward-quarantined
    repair:
      ladder:
        - {action: reboot, for: [GPU, Outside]}

controller:
  # No kubelet can give its own Node this label: kubectl label node NAME node-restriction.kubernetes.io/role=system
  nodeSelector: {node-restriction.kubernetes.io/role: system}
  extraEnv:
    - {name: GPUWARD_CLUSTER_NAME, value: training-us-east}

agent:
  config:
    reboot: [systemctl, reboot]
  skipDownNodes: true
  maxUnavailable: 25%

temporal:
  address: temporal.example.com:7233
  namespace: gpuward.a1b2c
  apiKey: {secretName: temporal-key}
