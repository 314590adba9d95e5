{{- if .Values.agent.enabled }}
{{- $self := list . "agent" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  # OpenShift lets only those change an object's owner who may delete it, and a Node that is registered again is a new owner.
  - {apiGroups: [gpuward.io], resources: [nodehealths], verbs: [get, list, watch, create, update, delete]}
  {{- if (.Values.openshift).enabled }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
{{ include "gpuward.bind" (list . "ClusterRole" "agent" "agent") }}
---
# All agents share one account, so RBAC cannot tell them apart. Their tokens name their nodes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [gpuward.io], apiVersions: ["*"], resources: [nodehealths], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:gpuward-agent"
  validations:
    - expression: >-
        (object == null ? oldObject : object).metadata.name in
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: an agent may write only the NodeHealth of the node that its pod runs on
      reason: Forbidden
    - expression: >-
        object == null || !has(dyn(object.metadata).ownerReferences) ||
        dyn(object.metadata).ownerReferences.all(owner, owner.kind == "Node" && owner.name == object.metadata.name)
      message: a NodeHealth belongs to its own Node
      reason: Forbidden
    - expression: >-
        object == null || dyn(object.metadata).?finalizers.orValue([]).all(finalizer,
        oldObject != null && finalizer in dyn(oldObject.metadata).?finalizers.orValue([]))
      message: an agent may not keep its NodeHealth from being deleted
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
spec:
  policyName: gpuward-agent
  validationActions: [Deny]
{{- end }}
