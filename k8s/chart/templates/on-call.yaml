{{- $self := list . "on-call" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
rules:
  # Pause, resume, report and maintenance are annotations. The verb annotate only marks whom the policy below restricts.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [gpuward.io], resources: [gpupools], verbs: [get, list, watch, patch, annotate]}
  - {apiGroups: [gpuward.io], resources: [nodehealths, nodeincidents], verbs: [get, list, watch]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [list, watch, create]}
  - {apiGroups: [nvcre.nvidia.com], resources: [certifications], verbs: [get, list]}
  # For doctor.
  - {apiGroups: [apps], resources: [daemonsets, deployments], verbs: [list]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
rules:
  # Evidence, and the logs of gpuward's own pods.
  - {apiGroups: [""], resources: [configmaps, pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # For pause --all.
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpuward-settings], verbs: [get, update]}
  # For doctor.
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [gpuward-controller], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpuward], verbs: [get]}
  {{- if not .Values.temporal.address }}
  - {apiGroups: [""], resources: [pods/portforward], resourceNames: [gpuward-temporal-0], verbs: [get, create]}
  {{- end }}
{{- with (.Values.onCall).subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuward-on-call}
subjects: {{ toJson . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuward-on-call}
subjects: {{ toJson . }}
{{- end }}
---
# Whoever can change a pool's spec can have any Job run, and RBAC cannot limit a patch to the annotations.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [gpuward.io], apiVersions: ["*"], resources: [gpupools], operations: [UPDATE]}
  matchConditions:
    - name: may-only-annotate
      expression: authorizer.requestResource.check("annotate").allowed() && !authorizer.requestResource.check("update").allowed()
  validations:
    # An owner that does not exist would have the pool collected.
    - expression: >-
        object.spec == oldObject.spec && dyn(object.metadata).?finalizers == dyn(oldObject.metadata).?finalizers &&
        dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences
      message: the on-call role may change only a pool's annotations and labels
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
spec:
  policyName: gpuward-on-call
  validationActions: [Deny]
