image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
gpuNodes: {}
pool:
  create: true
  name: default
  mode: Observe
  confirmObserve: false
  spec: {}
controller:
  replicas: 2
  maxVerifying: 50
  extraEnv: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
  readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}
agent:
  enabled: true
  config: {}
  logLevel: info
  stateDir: /var/lib/gpuward
  maxUnavailable: 10%
  extraEnv: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}
  tolerations:
    - operator: Exists
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  livenessProbe: {periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
  readinessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 3}
temporal:
  address: ""
  namespace: default
  apiKey:
    secretName: ""
    key: api-key
  tls:
    enabled: false
    clientSecretName: ""
    caSecretName: ""
    serverName: ""
  bundled:
    image: temporalio/temporal:1.7.0
    storage: 5Gi
    storageClassName: ""
    resources:
      requests: {cpu: 250m, memory: 512Mi}
admission:
  mutatingPolicies: true
uninstall:
  releaseHeld: false
  timeout: 4m
