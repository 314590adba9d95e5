apiVersion: gpuward.io/v1alpha1
kind: GPUPool
metadata: {name: stored}
spec:
  agent: Required
  mode: Enforce
  nodeSelector: {matchLabels: {pool: stored}, matchExpressions: [{key: rack, operator: In, values: [a]}]}
  resourceName: nvidia.com/gpu
  admission: {disabled: true, evictSlipped: true}
  breaker: {disabled: true, max: 50, min: 2, percent: 5, window: 20m}
  budget: {max: 5%, maxNeedsHuman: 7, per: {label: rack, max: 1}}
  capacity:
    interval: 1m
    oversubscription: [{percent: 150, type: h100}]
    publish: {driver: gpu.example.com, plugin: {spec: {containers: [{name: plugin}]}}}
    source: Registry
    typeLabel: example.com/type
    zones: [zone-a]
  certification:
    keepHoldsOnDelete: true
    policies: [{name: all, match: "true"}]
    recovery: {deadline: 2h, enabled: true, maxReruns: 1, repair: false, singleNodeVariants: [nccl-loopback]}
  faults:
    conditions: [{action: reboot, for: 2m, status: "False", type: NetworkHealthy, urgency: job-end}]
    repeatLimit: 2
    repeatWindow: 24h
    rules: [{name: nvlink, match: finding.code == "xid-74", action: reset, urgency: job-end}]
    unallocatableAfter: 5m
  proof:
    after: [Repair]
    deadline: 30m
    job: {template: {spec: {containers: [{name: burn, image: burn}]}}}
    maxRuns: 1
    namespace: proofs
  registry: {minDriverVersion: "570.86", timeout: 10s, tokenLifetime: 20m}
  repair:
    backoff: 5s
    drain:
      evictOnUrgentFault: true
      force: true
      jobDeadline: 12h
      rules: [{deadline: 2h, mode: FinishUntil, namespaces: [training], podSelector: {matchLabels: {tier: batch}}}]
      stuckAfter: 1m
      timeout: 5m
    driverLabel: example.com/driver
    ladder:
      - {action: restart, approval: true, attempts: 2, drain: true, for: [Service], timeout: 1m}
      - {action: hook, attempts: unlimited, hook: {url: "https://power.example.com/cycle"}}
    maxBackoff: 1m
    notReadyAfter: 5m
    relapseWindow: 2h
    upgradeDeadline: 1h
    windows: [{days: [Sat], duration: 4h, start: "02:00", timeZone: Europe/Berlin}]
  taints: {quarantined: example.com/out, unverified: example.com/new}
  teardown: {heldNodes: Release}
  verification: {deadline: 20m, flapLimit: 4, flapWindow: 5m, gpus: 8, stableFor: 2m}
status:
  breaker:
    faults: [{at: "2026-12-01T10:00:00Z", node: gpu-1}]
    openedAt: "2026-12-01T10:00:00Z"
    reset: on-call
    resetAt: "2026-11-01T10:00:00.000001Z"
    state: Open
  budget: {halted: too many need a person, inUse: 1, limit: 2, waiting: 3, slots: [{domain: a, node: gpu-1, ticket: 4f2a9c1b07}]}
  capacity: {gpus: 12, offers: [{gpus: 12, hostGPUs: 8, type: h100, zone: zone-a}]}
  conditions: [{type: Valid, status: "True", reason: Accepted, message: "", observedGeneration: 1, lastTransitionTime: "2026-10-01T10:00:00Z"}]
  conflicts: {count: 1, nodes: [{node: gpu-9, owner: other}]}
  enforcingAfter: [gpu-2]
  enforcingRevision: "12"
  enforcingSince: "2026-10-01T10:00:00Z"
  faultRules: [{name: nvlink, match: finding.code == "xid-74", action: reset, urgency: job-end}]
  nodes: 2
  observed: {nodes: 1, wouldHold: 1, actions: [{approval: true, holds: [service], node: gpu-3, repair: restart}]}
  phases: {Ready: 1, Repairing: 1}
  policies: [{name: all, match: "true"}]
  strays: [gpu-4]
