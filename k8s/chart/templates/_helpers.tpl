
{{- /* Go collects garbage harder as it nears a memory limit, if it is told of one. Takes the controller's or the agent's values. */}}
{{- define "gpuward.memoryLimit" -}}
{{- $set := false }}
{{- range .extraEnv }}{{ $set = or $set (eq .name "GOMEMLIMIT") }}{{ end }}
{{- if and (dig "limits" "memory" "" (.resources | default dict)) (not $set) -}}
- {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
{{- end }}
{{- end }}
