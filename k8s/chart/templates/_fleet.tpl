{{/* helm upgrade --reuse-values leaves out the defaults of a newer chart, so a template gives them again. */}}
{{- define "gpuward.hardwareLabel" -}}
{{ .Values.hardwareLabel | default "node.kubernetes.io/instance-type" }}
{{- end }}

{{/* All the hardware that a map's entries list. Takes a list of the map and its path. */}}
{{- define "gpuward.listedHardware" -}}
{{- $owners := dict -}}
{{- range $name, $entry := index . 0 -}}
{{- range uniq $entry.hardware -}}
{{- if hasKey $owners . -}}
{{- fail (printf "%s: both %s and %s list the hardware %s, and a node can have only one" (index $ 1) (get $owners .) $name .) -}}
{{- end -}}
{{- $_ := set $owners . $name -}}
{{- end -}}
{{- end -}}
{{ keys $owners | sortAlpha | toJson }}
{{- end }}

{{/* Adds a requirement on the hardware to a selector or a term, in place. Takes a list of the root, that, In or NotIn, and values. */}}
{{- define "gpuward.narrow" -}}
{{- $selector := index . 1 -}}
{{- if index . 3 -}}
{{- $requirement := dict "key" (include "gpuward.hardwareLabel" (index . 0)) "operator" (index . 2) "values" (index . 3) -}}
{{- $_ := set $selector "matchExpressions" (append ($selector.matchExpressions | default list) $requirement) -}}
{{- end -}}
{{- end }}

{{/* The tolerations of the default taints, and of those that the chart's pools name. */}}
{{- define "gpuward.poolTolerations" -}}
{{- $keys := list "gpuward.io/unverified" "gpuward.io/quarantined" -}}
{{- range append (values (.Values.extraPools | default dict)) .Values.pool -}}
{{- $keys = concat $keys (values ((.spec).taints | default dict)) -}}
{{- end -}}
{{- $tolerations := list -}}
{{- range $keys | compact | uniq | sortAlpha -}}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoSchedule") -}}
{{- end -}}
{{ toJson $tolerations }}
{{- end }}

{{/* A DaemonSet wants no pod where a NoSchedule taint is not tolerated, and leaves one that is there alone. */}}
{{- define "gpuward.agentTolerations" -}}
{{- $tolerations := .Values.agent.tolerations -}}
{{- if .Values.agent.skipDownNodes -}}
{{- $tolerations = append (include "gpuward.poolTolerations" . | fromJsonArray) (dict "operator" "Exists" "effect" "NoExecute") -}}
{{- range list "nvidia.com/gpu" "amd.com/gpu" -}}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") -}}
{{- end -}}
{{- range .Values.agent.tolerations -}}
{{- if .key }}{{ $tolerations = append $tolerations . }}{{ end -}}
{{- end -}}
{{- end -}}
{{ toJson $tolerations }}
{{- end }}
