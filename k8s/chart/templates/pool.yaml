{{- if .Values.pool.create }}
{{- $defaults := dict "nodeSelector" (dict "matchLabels" (include "gpuward.gpuNodes" . | fromJson)) "mode" .Values.pool.mode }}
{{- if not .Values.agent.enabled }}
{{- $_ := set $defaults "agent" "None" }}
{{- end }}
{{- range $field, $value := .Values.pool.spec }}
{{- $_ := set $defaults $field $value }}
{{- end }}
apiVersion: gpuward.io/v1alpha1
kind: GPUPool
metadata:
  name: {{ quote .Values.pool.name }}
  labels: {{- include "gpuward.labels" (list . "pool") | nindent 4 }}
spec: {{- toYaml $defaults | nindent 2 }}
{{- end }}
