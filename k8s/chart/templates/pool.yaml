{{- if .Values.pool.create }}
{{- /* An upgrade that forgets its values would otherwise release every held node. */}}
{{- if and .Release.IsUpgrade (eq .Values.pool.mode "Observe") (not .Values.pool.confirmObserve) }}
{{- if eq (lookup "gpuward.io/v1alpha1" "GPUPool" "" .Values.pool.name | dig "spec" "mode" "") "Enforce" }}
{{- fail (printf "pool %s enforces, and going back to Observe drops all its holds: pass --reset-then-reuse-values, or set pool.mode=Enforce, or set pool.confirmObserve=true" .Values.pool.name) }}
{{- end }}
{{- end }}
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
