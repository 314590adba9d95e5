# Nodes with eight GPUs, whose driver and device plugin NVIDIA's GPU Operator runs.
# Its DaemonSets must tolerate gpuward's taints: see docs/install.md.
image:
  repository: registry.example.com/gpuward

# A label that the kubelet registers with, so that a new node is gated before its driver is there.
gpuNodes: {node.example.com/gpu: h100}

pool:
  name: h100
  # Change it to Enforce once gpuward doctor and the pool's status show nothing that surprises you.
  mode: Observe
  spec:
    verification: {gpus: 8}
    repair:
      # A restart replaces the device plugin's pod, and a reinstall the driver's. A reboot waits for approval.
      ladder:
        - {action: restart}
        - {action: reinstall}
        - {action: reboot, for: [GPU, Outside]}

controller:
  # No kubelet can give its own Node this label: kubectl label node NAME node-restriction.kubernetes.io/role=system
  nodeSelector: {node-restriction.kubernetes.io/role: system}

agent:
  config:
    service: {profile: gpu-operator}
    reboot: [systemctl, reboot]
  skipDownNodes: true
  maxUnavailable: 25%

temporal:
  address: temporal-frontend.temporal.svc:7233
  namespace: gpuward

# The GPU Operator is often run beside kube-prometheus-stack, which selects by this label.
monitoring:
  podMonitor: {enabled: true, labels: {release: kube-prometheus-stack}}
  rules: {enabled: true, labels: {release: kube-prometheus-stack}}
