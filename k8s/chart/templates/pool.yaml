{{- $pools := deepCopy (.Values.extraPools | default dict) }}
{{- $listed := include "gpuward.listedHardware" (list $pools "extraPools") | fromJsonArray }}
{{- if .Values.pool.create }}
{{- if hasKey $pools .Values.pool.name }}
{{- fail (printf "extraPools.%s has the name of pool.name: choose another" .Values.pool.name) }}
{{- end }}
{{- $_ := set $pools .Values.pool.name (deepCopy .Values.pool) }}
{{- end }}
{{- range $name, $pool := $pools }}
{{- $mode := $pool.mode | default "Observe" }}
{{- $spec := dict "nodeSelector" (dict "matchLabels" (include "gpuward.gpuNodes" $ | fromJson)) "mode" $mode }}
{{- if not $.Values.agent.enabled }}
{{- $_ := set $spec "agent" "None" }}
{{- end }}
{{- range $field, $value := $pool.spec }}
{{- $_ := set $spec $field $value }}
{{- end }}
{{- include "gpuward.narrow" (list $ $spec.nodeSelector (empty $pool.hardware | ternary "NotIn" "In") ($pool.hardware | default $listed)) }}
{{- /* pool-guard.yaml says what the annotations mean. */}}
{{- $annotations := dict "gpuward.io/guarded" $name }}
{{- if eq $mode "Observe" }}
{{- $stored := dict }}
{{- if $.Release.IsUpgrade }}
{{- $stored = lookup "gpuward.io/v1alpha1" "GPUPool" "" $name }}
{{- end }}
{{- $enforces := eq (dig "spec" "mode" "" $stored) "Enforce" }}
{{- if and $enforces (not $pool.confirmObserve) }}
{{- $path := empty $pool.hardware | ternary "pool" (print "extraPools." $name) }}
{{- fail (printf "pool %s enforces, and going back to Observe drops all its holds: pass --reset-then-reuse-values, or set %s.mode=Enforce, or set %s.confirmObserve=true" $name $path $path) }}
{{- else if $enforces }}
{{- $_ := set $annotations "gpuward.io/confirm-observe" (toString $stored.metadata.generation) }}
{{- else if and $pool.confirmObserve (not (lookup "v1" "Namespace" "" "kube-system")) }}
{{- /* A tool that only renders, as Argo CD does, cannot know the generation. */}}
{{- $_ := set $annotations "gpuward.io/confirm-observe" "once" }}
{{- end }}
{{- end }}
---
apiVersion: gpuward.io/v1alpha1
kind: GPUPool
metadata:
  name: {{ quote $name }}
  labels: {{- include "gpuward.labels" (list $ "pool") | nindent 4 }}
  annotations: {{ toJson $annotations }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
