apiVersion: v1
kind: Secret
metadata: {name: gpuward-settings, namespace: gpuward}
stringData:
  log-level: warn
  paused: "on-call: the network is being rewired"
  job-image: example.com/burn:1
  plugin-image: example.com/plugin:1
  registry-url: http://127.0.0.1:1
  registry-token: registry-secret
  hook-token: hook-secret
  notification-url: http://127.0.0.1:1/hook
  notification-token: notification-secret
  notification-format: slack
  notification-delay: 1m
  default-tracking: ""
