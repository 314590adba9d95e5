{{- $self := list . "node-guard" }}
# A kubelet may patch its own Node, and NodeRestriction guards no annotation and none of these labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A Node may register with any of them: a record counts only with the Node's UID, which it gets later.
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
  matchConditions:
    - name: by-a-kubelet
      expression: request.userInfo.?username.orValue("").startsWith("system:node:")
  variables:
    {{- range $kind := list "annotations" "labels" }}
    - {name: {{ $kind }}, expression: 'object.metadata.?{{ $kind }}.orValue({})'}
    - {name: old_{{ $kind }}, expression: 'oldObject.metadata.?{{ $kind }}.orValue({})'}
    {{- end }}
  validations:
    {{- range $kind := list "annotations" "labels" }}
    - expression: >-
        variables.{{ $kind }} == variables.old_{{ $kind }} || [variables.{{ $kind }}, variables.old_{{ $kind }}].all(marks, marks.all(key,
        !(key.startsWith("gpuward.io/") || key in ["nvsentinel.dgxc.nvidia.com/managed", "k8saas.nvidia.com/ManagedByNVSentinel"]) ||
        variables.{{ $kind }}[?key] == variables.old_{{ $kind }}[?key]))
      message: a kubelet may not change gpuward's {{ $kind }} on its Node
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
spec:
  policyName: gpuward-node-guard
  validationActions: [Deny]
