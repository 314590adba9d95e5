{{- $self := list . "controller" }}
{{- $temporal := .Values.temporal }}
{{- $tls := $temporal.tls }}
{{- $secure := or $tls.enabled $tls.clientSecretName $tls.caSecretName $tls.serverName $temporal.apiKey.secretName }}
{{- if and $secure (not $temporal.address) }}
{{- fail "temporal.tls and temporal.apiKey need temporal.address: the bundled server has neither" }}
{{- end }}
{{- $secrets := dict "api-key" $temporal.apiKey.secretName "client" $tls.clientSecretName "ca" $tls.caSecretName }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "gpuward.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpuward.labels" $self | nindent 8 }}
      annotations: {{ toJson .Values.controller.podAnnotations }}
    spec:
      serviceAccountName: gpuward-controller
      {{- include "gpuward.controlPod" $self | nindent 6 }}
      containers:
        - name: controller
          {{- include "gpuward.image" . | nindent 10 }}
          args:
            - controller
            - --namespace={{ .Release.Namespace }}
            - --metrics-addr=:9090
            - --leader-elect
            - --max-verifying={{ int .Values.controller.maxVerifying }}
            {{- if .Values.agent.enabled }}
            - --gateway-addr=:7234
            - --agent-account=gpuward-agent
            {{- end }}
          env:
            - name: TEMPORAL_ADDRESS
              value: {{ $temporal.address | default (printf "gpuward-temporal.%s.svc:7233" .Release.Namespace) | quote }}
            - {name: TEMPORAL_NAMESPACE, value: {{ quote $temporal.namespace }}}
            {{- if $secure }}
            - {name: TEMPORAL_TLS, value: "true"}
            {{- end }}
            {{- if $temporal.apiKey.secretName }}
            - {name: TEMPORAL_API_KEY_PATH, value: /etc/gpuward/temporal/api-key/{{ $temporal.apiKey.key }}}
            {{- end }}
            {{- if $tls.clientSecretName }}
            - {name: TEMPORAL_TLS_CLIENT_CERT_PATH, value: /etc/gpuward/temporal/client/tls.crt}
            - {name: TEMPORAL_TLS_CLIENT_KEY_PATH, value: /etc/gpuward/temporal/client/tls.key}
            {{- end }}
            {{- if $tls.caSecretName }}
            - {name: TEMPORAL_TLS_SERVER_CA_CERT_PATH, value: /etc/gpuward/temporal/ca/ca.crt}
            {{- end }}
            {{- with $tls.serverName }}
            - {name: TEMPORAL_TLS_SERVER_NAME, value: {{ quote . }}}
            {{- end }}
            {{- include "gpuward.memoryLimit" .Values.controller | nindent 12 }}
            {{- range .Values.controller.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
            - {name: gateway, containerPort: 7234}
          {{- include "gpuward.probes" .Values.controller | nindent 10 }}
          resources: {{ toJson .Values.controller.resources }}
          {{- include "gpuward.restricted" . | nindent 10 }}
          {{- /* Whole folders: the kubelet never updates a file that is mounted by subPath. */}}
          volumeMounts:
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: temporal-{{ $name }}, mountPath: /etc/gpuward/temporal/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - {name: temporal-{{ $name }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpuward.selector" $self | nindent 6 }}
