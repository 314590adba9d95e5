{{- $monitor := (.Values.monitoring).podMonitor }}
{{- $rules := (.Values.monitoring).rules }}
{{- $labels := include "gpuward.labels" (list . "monitoring") | fromYaml }}
{{- if ($monitor).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gpuward
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict) $labels ($monitor.labels | default dict) | toJson }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpuward}
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [controller, agent]}]
  podMetricsEndpoints:
    - port: metrics
      relabelings: [{action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}]
{{- end }}
{{- if ($rules).enabled }}
{{- $spec := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range (first $spec.groups).rules }}
{{- /* An AlertmanagerConfig routes only the alerts of its own namespace. */}}
{{- $_ := set .labels "namespace" $.Release.Namespace }}
{{- if $rules.runbookURL }}
{{- $_ := set .annotations "runbook_url" (print $rules.runbookURL "#" (lower .alert)) }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpuward
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict) $labels ($rules.labels | default dict) | toJson }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
