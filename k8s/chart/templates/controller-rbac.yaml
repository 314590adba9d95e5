{{- $self := list . "controller" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
rules:
  - {apiGroups: [gpuward.io], resources: [gpupools], verbs: [get, list, watch, patch]}
  - {apiGroups: [gpuward.io], resources: [gpupools/status], verbs: [update]}
  - {apiGroups: [gpuward.io], resources: [nodehealths], verbs: [get, list, watch]}
  - {apiGroups: [gpuward.io], resources: [nodeincidents], verbs: [get, list, create, update, patch, delete]}
  # Taints, the record, and the certification condition.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Drains, notices of a fault, repairs of the GPU Operator's pods, and counting the GPUs in use.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - {apiGroups: [nvidia.com], resources: [nvidiadrivers], verbs: [list]}
  # Hooks and proofs. A Certification's lists of nodes are in ConfigMaps.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [nvcre.nvidia.com], resources: [certifications], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  # Capacity that is published through DRA.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [get, list, create, update, patch, delete]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list]}
  # The low priority of a burn-in.
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [create]}
  {{- if (.Values.rungRights).karpenter }}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list, delete]}
  {{- end }}
  {{- if (.Values.rungRights).clusterAPI }}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, patch]}
  {{- end }}
  {{- if (.Values.rungRights).metal3 }}
  - {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [list, patch]}
  {{- end }}
  {{- if .Values.agent.enabled }}
  # The gateway asks whose token it was shown.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- end }}
  {{- if .Values.admission.mutatingPolicies }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings]
    verbs: [list, create, update, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "gpuward.clusterMeta" $self | nindent 2 }}
{{ include "gpuward.bind" (list . "ClusterRole" "controller" "controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
rules:
  # A create cannot be limited by name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpuward-settings], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpuward-gateway], verbs: [get, update]}
  {{- with (.Values.rungRights).bmcSecrets }}
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
  {{- end }}
  # Evidence, the GPUs' histories, and the gateway's certificate.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, update, delete]}
  # A pool's kubelet plugin.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, create, update, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpuward], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
{{ include "gpuward.bind" (list . "Role" "controller" "controller") }}
