image: {repository: gpuward.test/gpuward, tag: test, pullPolicy: Never}
gpuNodes: {node.example.com/gpu: h100}
pool:
  mode: Enforce
  spec:
    verification: {gpus: 8}
    # The stories need more repairs in half an hour than a real node should in a week.
    faults: {repeatLimit: 10}
    # A fault within this window would go on with the last story's ladder.
    repair: {relapseWindow: 1s}
controller:
  replicas: 1
agent:
  config:
    service:
      profile: systemd
      units: [nvidia-fabricmanager]
      binary: /usr/bin/nv-fabricmanager
      systemd: {package: nvidia-fabricmanager-570}
    network: {interval: 2s, sustained: 5s}
    reboot: [systemctl, reboot]
    evidence: {command: [systemctl, cat, nvidia-fabricmanager]}
