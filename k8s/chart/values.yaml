# gpuward's own image.
image:
  # Required. No image is published yet: build the Dockerfile, and push it where your nodes can pull.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent
  # Names of Secrets for pulling it, and the bundled Temporal's image.
  pullSecrets: []

# The labels of the GPU nodes: the pool selects them, agents run there, and the other pods keep away.
# Empty means nvidia.com/gpu.present: "true".
gpuNodes: {}

# For mixed hardware: the node label whose values extraPools and agent.extraConfigs list.
hardwareLabel: node.kubernetes.io/instance-type

# The GPUPool that comes with the release. It has the GPU nodes that no extra pool has.
pool:
  # With false, bring your own.
  create: true
  # The pool's name.
  name: default
  # Observe only reports. Enforce gates, quarantines and repairs.
  mode: Observe
  # Lets an upgrade take the pool from Enforce back to Observe, which releases every held node.
  confirmObserve: false
  # Any other field of the pool's spec. The API server checks these.
  spec: {}

# More pools, by name. Each has hardware, a list of hardwareLabel's values, and like pool a mode, confirmObserve and spec.
extraPools: {}

# The Deployment that runs the watchers, the workflows and the agents' gateway.
controller:
  # All run workflows and the gateway. One, the leader, runs the watchers.
  replicas: 2
  # How many nodes are verified at once. The rest wait behind their gates, and faults never wait.
  maxVerifying: 50
  # More variables, with value or valueFrom. GPUWARD_<NAME> declares a setting.
  extraEnv: []
  # Memory grows with the number of nodes, so no limit is set. One that you set also becomes GOMEMLIMIT.
  resources:
    # What the scheduler reserves.
    requests: {cpu: 100m, memory: 256Mi}
  # Also for the hooks' Jobs. Use it to keep these pods off the GPU nodes for certain.
  nodeSelector: {}
  # Also for the hooks' Jobs. The pools' taints are tolerated anyway, or a cluster of only held nodes would stay held.
  tolerations: []
  # Replaces the default, which prefers nodes without GPUs, and a node for each replica.
  affinity: {}
  # The PriorityClass of the pods.
  priorityClassName: system-cluster-critical
  # More annotations for the pods.
  podAnnotations: {}
  # The timing of the probe of /healthz.
  livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
  # The timing of the probe of /readyz, which does not ask Temporal.
  readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}

# The privileged DaemonSet on the GPU nodes.
agent:
  # With false there is no agent and no gateway, and the pool gets agent: None.
  enabled: true
  # The agent's configuration, as in docs/agent.md. Empty watches the GPUs, and offers no action on the host.
  config: {}
  # More configurations, by name. Each has hardware, a list of hardwareLabel's values, and the config for those nodes.
  extraConfigs: {}
  # debug, info, warn or error.
  logLevel: info
  # The folder on the host for the journal of attempts. It must outlive a reboot.
  stateDir: /var/lib/gpuward
  # The share, or the number, of the agents that a change restarts at a time. Nodes that are down count towards it.
  maxUnavailable: 10%
  # Wants no agent on a node that is down, so that helm upgrade --wait, Flux and Argo CD do not wait for one.
  # A toleration without a key is then left out: list the NoSchedule taints of your own in tolerations.
  skipDownNodes: false
  # More variables, with value or valueFrom. GPUWARD_HOST_ENV_<KEY> goes into the service's environment file.
  extraEnv: []
  # No limit is set: a repair's commands start in this container.
  resources:
    # What the scheduler reserves.
    requests: {cpu: 10m, memory: 64Mi}
  # Replaces gpuNodes for the agents, for when your own pools select more nodes.
  nodeSelector: {}
  # An agent must run on a node that is gated, quarantined or not Ready.
  tolerations:
    - operator: Exists
  # Narrows the agents' nodes further.
  affinity: {}
  # The PriorityClass of the pods. With a lower one, a job can preempt an agent, and disk pressure keeps it out.
  priorityClassName: system-node-critical
  # More annotations for the pods.
  podAnnotations: {}
  # The timing of the probe of /healthz.
  livenessProbe: {periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
  # The timing of the probe of /readyz. Ready means that a report has been stored.
  readinessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 3}

# The Temporal server. Only the controller connects to it.
temporal:
  # The host:port of yours. Empty runs the bundled one.
  address: ""
  # The Temporal namespace, which gpuward should have to itself.
  namespace: default
  # An API key, which implies TLS. It is read at each call.
  apiKey:
    # The Secret that has it.
    secretName: ""
    # Its key in that Secret.
    key: api-key
  # Certificates are read for each new connection.
  tls:
    # Use TLS with the system's roots. Each value below implies it.
    enabled: false
    # For mTLS: a Secret with tls.crt and tls.key.
    clientSecretName: ""
    # A Secret with the server's ca.crt.
    caSecretName: ""
    # The name to expect in the server's certificate, if it is not the address's.
    serverName: ""
  # FOR EVALUATION: one pod, SQLite, and no authentication but a NetworkPolicy.
  bundled:
    # An image of the Temporal CLI.
    image: temporalio/temporal:1.7.0
    # With false it needs no StorageClass, and the histories go with its pod. An upgrade cannot change this.
    persistent: true
    # The size of its volume. It cannot be changed by an upgrade.
    storage: 5Gi
    # Empty means the cluster's default StorageClass.
    storageClassName: ""
    # It is placed like the controller, with these resources.
    resources:
      # What the scheduler reserves.
      requests: {cpu: 250m, memory: 512Mi}

# Rights that only the rungs power-cycle and replace need. See docs/power.md.
rungRights:
  # The Secrets that redfish rungs name.
  bmcSecrets: []
  # Lets the controller annotate Metal3's BareMetalHosts.
  metal3: false
  # Lets it delete Karpenter's NodeClaims.
  karpenter: false
  # Lets it annotate Cluster API's Machines.
  clusterAPI: false

# What the API server does for gpuward.
admission:
  # Lets the controller manage MutatingAdmissionPolicies, a wide right: see docs/security.md.
  mutatingPolicies: true

# A ResourceQuota for the system-* PriorityClasses, without which GKE creates no such pod outside kube-system.
priorityQuota: true

# OpenShift chooses each pod's ids itself, and lets the agents run only with its privileged SCC.
openshift:
  # Sets no ids, and binds the agents to that SCC.
  enabled: false

# Objects for the Prometheus Operator, whose CRDs must be installed.
monitoring:
  # Scrapes the controllers and the agents.
  podMonitor:
    # Whether to make it.
    enabled: false
    # The labels by which your Prometheus selects it.
    labels: {}
  # The alerts, as a PrometheusRule.
  rules:
    # Whether to make it.
    enabled: false
    # The labels by which your Prometheus selects it.
    labels: {}
    # The address of your copy of docs/runbooks.md. With it, each alert has a runbook_url.
    runbookURL: ""

# The role gpuward-on-call has what the gpuward command needs, and cannot change a pool's spec.
onCall:
  # Who gets it, as the subjects of a binding.
  subjects: []

# The pre-delete hook, which tears every pool down.
uninstall:
  # With false, run gpuward uninstall --yes yourself before you remove the release.
  hook: true
  # Also return held nodes to service, unproven. Otherwise each pool's teardown.heldNodes decides.
  releaseHeld: false
  # How long the hook tries. Its Job gives up a minute later. Give helm uninstall a longer --timeout.
  timeout: 4m
