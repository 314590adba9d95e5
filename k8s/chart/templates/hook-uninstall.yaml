{{- /* The Job has the controller's rights and, only while it runs, the right to delete pools. */}}
{{- if dig "hook" true .Values.uninstall }}
{{- $self := list . "uninstall" }}
{{- $seconds := toDate "2006-01-02 Z07" "1970-01-01 Z" | dateModify .Values.uninstall.timeout | unixEpoch }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpuward.clusterMeta" $self | nindent 2 }}
  {{- include "gpuward.hook" (list "pre-delete" 0) | nindent 2 }}
rules:
  - {apiGroups: [gpuward.io], resources: [gpupools], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "gpuward.clusterMeta" $self | nindent 2 }}
  {{- include "gpuward.hook" (list "pre-delete" 1) | nindent 2 }}
{{ include "gpuward.bind" (list . "ClusterRole" "uninstall" "controller") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "gpuward.meta" $self | nindent 2 }}
  {{- include "gpuward.hook" (list "pre-delete" 2) | nindent 2 }}
spec:
  backoffLimit: 2
  # A Job that found no node must not start by itself long after Helm has given up.
  activeDeadlineSeconds: {{ add $seconds 60 }}
  template:
    metadata:
      labels: {{- include "gpuward.labels" $self | nindent 8 }}
    spec:
      serviceAccountName: gpuward-controller
      restartPolicy: Never
      {{- include "gpuward.controlPod" $self | nindent 6 }}
      containers:
        - name: uninstall
          {{- include "gpuward.image" . | nindent 10 }}
          args:
            - uninstall
            - --yes
            - --namespace={{ .Release.Namespace }}
            - --timeout={{ .Values.uninstall.timeout }}
            - --release-held={{ .Values.uninstall.releaseHeld }}
          resources: {{ toJson .Values.controller.resources }}
          {{- include "gpuward.restricted" . | nindent 10 }}
{{- end }}
