{{- if not .Values.temporal.address }}
{{- $self := list . "temporal" }}
{{- $bundled := .Values.temporal.bundled }}
{{- $persistent := dig "persistent" true $bundled }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "gpuward.meta" $self | nindent 2 }}
  annotations:
    kubernetes.io/description: For evaluation only. One pod, SQLite, no authentication. For production set temporal.address.
spec:
  serviceName: gpuward-temporal
  replicas: 1
  selector:
    matchLabels: {{- include "gpuward.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpuward.labels" $self | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- /* The kubelet would set TEMPORAL_* variables for a Service named temporal. */}}
      enableServiceLinks: false
      {{- include "gpuward.controlPod" $self | nindent 6 }}
      containers:
        - name: temporal
          image: {{ quote $bundled.image }}
          args:
            - server
            - start-dev
            - --ip=0.0.0.0
            - --port=7233
            - --ui-ip=127.0.0.1
            - --ui-port=8233
            - --namespace={{ .Values.temporal.namespace }}
            - --db-filename=/data/temporal.db
            - --sqlite-pragma=journal_mode=WAL
            - --sqlite-pragma=synchronous=NORMAL
            {{- /* A running controller does not register these again with a database that starts empty. */}}
            - --search-attribute=GpuwardNode=Keyword
            - --search-attribute=GpuwardPool=Keyword
            - --search-attribute=GpuwardPhase=Keyword
            - --search-attribute=GpuwardIncident=Keyword
            - --search-attribute=GpuwardWaitingFor=Keyword
            - --search-attribute=GpuwardFault=KeywordList
            - --dynamic-config-value=frontend.enableServerVersionCheck=false
          env:
            - {name: HOME, value: /data}
          ports:
            - {name: grpc, containerPort: 7233}
          readinessProbe: {tcpSocket: {port: grpc}, periodSeconds: 5}
          resources: {{ toJson $bundled.resources }}
          {{- include "gpuward.restricted" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  {{- if not $persistent }}
        - {name: data, emptyDir: {}}
  {{- else }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $bundled.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $bundled.storage }}}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
spec:
  selector: {{- include "gpuward.selector" $self | nindent 4 }}
  ports:
    - {name: grpc, port: 7233, targetPort: grpc}
---
# Whoever reaches this server can reboot every node.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "gpuward.selector" $self | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7233}]
      from:
        - podSelector:
            matchLabels: {{- include "gpuward.selector" (list . "controller") | nindent 14 }}
{{- end }}
