{{- /* Helm creates what is in crds/ and never touches it again. A first install needs this too, if an earlier one left them. */}}
{{- $self := list . "crds" }}
{{- $when := "pre-install,pre-upgrade" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuward.meta" $self | nindent 2 }}
  {{- include "gpuward.hook" (list $when 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "gpuward.clusterMeta" $self | nindent 2 }}
  {{- include "gpuward.hook" (list $when 0) | nindent 2 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [gpupools.gpuward.io, nodehealths.gpuward.io, nodeincidents.gpuward.io]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "gpuward.clusterMeta" $self | nindent 2 }}
  {{- include "gpuward.hook" (list $when 1) | nindent 2 }}
{{ include "gpuward.bind" (list . "ClusterRole" "crds" "crds") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "gpuward.meta" $self | nindent 2 }}
  {{- include "gpuward.hook" (list $when 2) | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "gpuward.labels" $self | nindent 8 }}
    spec:
      serviceAccountName: gpuward-crds
      restartPolicy: Never
      {{- include "gpuward.controlPod" $self | nindent 6 }}
      containers:
        - name: crds
          {{- include "gpuward.image" . | nindent 10 }}
          args: [apply-crds]
          resources: {{ toJson .Values.controller.resources }}
          {{- include "gpuward.restricted" . | nindent 10 }}
