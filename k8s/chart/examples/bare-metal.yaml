# Servers with the driver installed from packages, in two kinds: eight GPUs with NVSwitches, and four PCIe cards.
image:
  repository: registry.example.com/gpuward

# Start each kubelet with both: --node-labels=node.example.com/gpu=true,node.example.com/board=hgx
gpuNodes: {node.example.com/gpu: "true"}
hardwareLabel: node.example.com/board

pool:
  name: hgx
  # Change each mode to Enforce once gpuward doctor and the pool's status show nothing that surprises you.
  mode: Observe
  spec:
    verification: {gpus: 8}

extraPools:
  pcie:
    hardware: [pcie]
    mode: Observe
    spec:
      verification: {gpus: 4}
      repair:
        ladder:
          - {action: restart}
          - {action: reboot, for: [GPU, Outside]}

controller:
  # No kubelet can give its own Node this label: kubectl label node NAME node-restriction.kubernetes.io/role=system
  nodeSelector: {node-restriction.kubernetes.io/role: system}

agent:
  config:
    service:
      profile: systemd
      units: [nvidia-fabricmanager]
      binary: /usr/bin/nv-fabricmanager
      systemd: {package: nvidia-fabricmanager-570}
    resetGPU:
      command: [nvidia-smi, --gpu-reset, --id, $GPUWARD_DEVICES]
      stopUnits: [nvidia-fabricmanager, nvidia-persistenced]
    reboot: [systemctl, reboot]
  extraConfigs:
    # These have no fabric manager.
    pcie:
      hardware: [pcie]
      config:
        service: {profile: systemd, units: [nvidia-persistenced]}
        reboot: [systemctl, reboot]
  skipDownNodes: true
  maxUnavailable: 25%

temporal:
  address: temporal.example.com:7233
  namespace: gpuward
  tls: {clientSecretName: temporal-client, caSecretName: temporal-ca}

onCall:
  subjects: [{kind: Group, name: gpu-on-call}]
