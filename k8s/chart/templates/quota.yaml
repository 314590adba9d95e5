{{- $classes := list }}
{{- range list .Values.controller.priorityClassName .Values.agent.priorityClassName | uniq }}
{{- if hasPrefix "system-" . }}{{ $classes = append $classes . }}{{ end }}
{{- end }}
{{- if and $classes (dig "priorityQuota" true .Values.AsMap) }}
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "gpuward.meta" (list . "priority") | nindent 2 }}
spec:
  # It is there to allow these classes, not to limit them.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: {{ toJson $classes }}}]
{{- end }}
