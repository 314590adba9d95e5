{{/* Names are fixed, since a cluster has one gpuward. Takes a list of the root and a component. */}}
{{- define "gpuward.selector" -}}
app.kubernetes.io/name: gpuward
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "gpuward.labels" -}}
{{- $root := index . 0 -}}
{{ include "gpuward.selector" . }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* The metadata of gpuward-<component>, without and with the release's namespace. */}}
{{- define "gpuward.clusterMeta" -}}
name: gpuward-{{ index . 1 }}
labels: {{- include "gpuward.labels" . | nindent 2 }}
{{- end }}

{{- define "gpuward.meta" -}}
{{ include "gpuward.clusterMeta" . }}
namespace: {{ (index . 0).Release.Namespace | quote }}
{{- end }}

{{/* The rest of a binding. Takes a list of the root, the role's kind, its component, and the account's. */}}
{{- define "gpuward.bind" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: gpuward-{{ index . 2 }}}
subjects:
  - {kind: ServiceAccount, name: gpuward-{{ index . 3 }}, namespace: {{ (index . 0).Release.Namespace | quote }}}
{{- end }}

{{- define "gpuward.image" -}}
{{- $repository := required "image.repository is required: no image is published yet, so build the Dockerfile and push it where your nodes can pull" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "gpuward.pullSecrets" -}}
imagePullSecrets:
{{- range .Values.image.pullSecrets }}
  - name: {{ . | quote }}
{{- else }} []
{{- end }}
{{- end }}

{{/* The default is not in values.yaml, where Helm would merge it into the user's labels. */}}
{{- define "gpuward.gpuNodes" -}}
{{ .Values.gpuNodes | default (dict "nvidia.com/gpu.present" "true") | toJson }}
{{- end }}

{{- define "gpuward.probes" -}}
livenessProbe: {{ merge (dict "httpGet" (dict "path" "/healthz" "port" "metrics")) (.livenessProbe | default dict) | toJson }}
readinessProbe: {{ merge (dict "httpGet" (dict "path" "/readyz" "port" "metrics")) (.readinessProbe | default dict) | toJson }}
{{- end }}

{{- define "gpuward.restricted" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What every pod but the agents' has: no privileges, and a place away from the GPU nodes. */}}
{{- define "gpuward.controlPod" -}}
{{- $root := index . 0 -}}
{{- $values := $root.Values.controller -}}
{{- $hook := has (index . 1) (list "crds" "uninstall") -}}
{{ include "gpuward.pullSecrets" $root }}
securityContext:
  runAsNonRoot: true
  {{- if not ($root.Values.openshift).enabled }}
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- /* A hook runs before the quota that a system class may need. */}}
{{- if and $values.priorityClassName (not (and $hook (hasPrefix "system-" $values.priorityClassName))) }}
priorityClassName: {{ quote $values.priorityClassName }}
{{- end }}
nodeSelector: {{ merge (dict) $values.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
tolerations: {{ concat $values.tolerations (include "gpuward.poolTolerations" $root | fromJsonArray) | toJson }}
{{- if $values.affinity }}
affinity: {{ toJson $values.affinity }}
{{- else }}
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions: [{key: gpuward.io/phase, operator: DoesNotExist}]
      - weight: 100
        preference:
          matchExpressions: [{key: gpuward.io/phase, operator: NotIn, values: [Quarantined, Draining, Repairing, Certifying, NeedsHuman]}]
      {{- range $key, $value := include "gpuward.gpuNodes" $root | fromJson }}
      - weight: 100
        preference:
          matchExpressions: [{key: {{ quote $key }}, operator: NotIn, values: [{{ quote $value }}]}]
      {{- end }}
  {{- if eq (index . 1) "controller" }}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 50
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "gpuward.selector" . | nindent 14 }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a list of the hook's events and its weight. */}}
{{- define "gpuward.hook" -}}
annotations:
  helm.sh/hook: {{ index . 0 }}
  helm.sh/hook-weight: {{ index . 1 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
