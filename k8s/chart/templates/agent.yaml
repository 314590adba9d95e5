{{- if .Values.agent.enabled }}
{{- $self := list . "agent" }}
{{- $agent := .Values.agent }}
{{- $groups := deepCopy ($agent.extraConfigs | default dict) }}
{{- $listed := include "gpuward.listedHardware" (list $groups "agent.extraConfigs") | fromJsonArray }}
{{- range $name, $group := set $groups "" (dict "config" $agent.config) }}
{{- $fullName := list "gpuward-agent" $name | compact | join "-" }}
{{- $affinity := deepCopy $agent.affinity }}
{{- if $listed }}
{{- $affinity = merge $affinity (dict "nodeAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" (list dict)))) }}
{{- range $affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms }}
{{- include "gpuward.narrow" (list $ . (empty $name | ternary "NotIn" "In") ($group.hardware | default $listed)) }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $fullName }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "gpuward.labels" $self | nindent 4 }}
data:
  agent.yaml: {{ toYaml $group.config | quote }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $fullName }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "gpuward.labels" $self | nindent 4 }}
spec:
  minReadySeconds: 10
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ toJson $agent.maxUnavailable }}}
  selector:
    matchLabels: {{- include "gpuward.selector" $self | nindent 6 }}
      {{- with $name }}
      gpuward.io/agent-config: {{ quote . }}
      {{- end }}
  template:
    metadata:
      labels: {{- include "gpuward.labels" $self | nindent 8 }}
        {{- with $name }}
        gpuward.io/agent-config: {{ quote . }}
        {{- end }}
      {{- /* The agent reads its configuration once, so a change must replace the pods. */}}
      annotations: {{ merge (dict "checksum/config" (toYaml $group.config | sha256sum)) $agent.podAnnotations | toJson }}
    spec:
      serviceAccountName: gpuward-agent
      {{- include "gpuward.pullSecrets" $ | nindent 6 }}
      hostPID: true
      {{- with $agent.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ $agent.nodeSelector | default (include "gpuward.gpuNodes" $ | fromJson) | toJson }}
      tolerations: {{ include "gpuward.agentTolerations" $ }}
      affinity: {{ toJson $affinity }}
      containers:
        - name: agent
          {{- include "gpuward.image" $ | nindent 10 }}
          args:
            - agent
            - --config=/etc/gpuward/config/agent.yaml
            - --host-root=/host
            - --host-pid=1
            - --state-dir=/var/lib/gpuward
            - --metrics-addr=:9091
            - --log-level={{ $agent.logLevel }}
            - --gateway=gpuward-gateway.{{ $.Release.Namespace }}.svc:7234
            - --gateway-ca=/etc/gpuward/gateway/ca.crt
            - --gateway-token=/var/run/gpuward/token
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- include "gpuward.memoryLimit" $agent | nindent 12 }}
            {{- range $agent.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9091}
          {{- include "gpuward.probes" $agent | nindent 10 }}
          resources: {{ toJson $agent.resources }}
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            {{- /* A driver container's root is mounted on the host after this pod has started. */}}
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/gpuward}
            - {name: config, mountPath: /etc/gpuward/config, readOnly: true}
            - {name: gateway, mountPath: /etc/gpuward/gateway, readOnly: true}
            - {name: token, mountPath: /var/run/gpuward, readOnly: true}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: state, hostPath: {path: {{ quote $agent.stateDir }}, type: DirectoryOrCreate}}
        - {name: config, configMap: {name: {{ $fullName }}}}
        - {name: gateway, configMap: {name: gpuward-gateway}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: gpuward-gateway, expirationSeconds: 3600}
{{- end }}
{{- end }}
