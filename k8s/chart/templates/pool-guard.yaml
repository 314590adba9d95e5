{{- /* No value changes these two, so that no revert of the values removes them with the pool's mode. */}}
{{- $self := list . "pool-guard" }}
# A pool that returns to Observe releases every held node. A rollback, a revert or a sync must not do that unasked.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "gpuward.clusterMeta" $self | nindent 2 }}
  annotations: {argocd.argoproj.io/sync-options: PruneLast=true}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [gpuward.io], apiVersions: ["*"], resources: [gpupools], operations: [UPDATE]}
  matchConditions:
    # The annotation has the pool's name, so a copy under another name is not guarded.
    - name: guarded
      expression: dyn(oldObject.metadata).?annotations[?"gpuward.io/guarded"].orValue("") == oldObject.metadata.name
    - name: stops-enforcing
      expression: oldObject.spec.mode == "Enforce" && object.spec.mode != "Enforce"
  variables:
    - {name: generation, expression: string(dyn(oldObject.metadata).generation)}
    - {name: before, expression: 'dyn(oldObject.metadata).?annotations[?"gpuward.io/confirm-observe"].orValue("")'}
    - {name: after, expression: 'dyn(object.metadata).?annotations[?"gpuward.io/confirm-observe"].orValue("")'}
  validations:
    # A confirmation names the generation, so one that an old revision brings back does not count.
    - expression: variables.generation in [variables.before, variables.after] || (variables.after == "once" && variables.before != "once")
      messageExpression: >-
        "pool " + object.metadata.name + " enforces, and going back to Observe drops all its holds. To confirm, set the chart's " +
        "confirmObserve, or run: kubectl annotate --overwrite gpupool " + object.metadata.name + " gpuward.io/confirm-observe=" + variables.generation
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "gpuward.clusterMeta" $self | nindent 2 }}
  annotations: {argocd.argoproj.io/sync-options: PruneLast=true}
spec:
  policyName: gpuward-pool-guard
  validationActions: [Deny]
