---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gpupools.gpuward.io
spec:
  group: gpuward.io
  names:
    kind: GPUPool
    listKind: GPUPoolList
    plural: gpupools
    singular: gpupool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .spec.agent
      name: Agent
      type: string
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .status.enforcingSince
      name: Enforcing
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: GPUPool selects GPU nodes and says how gpuward treats them.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: GPUPoolSpec is a pool's configuration. Only nodeSelector
              is required.
            properties:
              agent:
                default: Required
                description: 'Agent None takes no host steps: a node is verified once
                  it is Ready with GPUs allocatable.'
                enum:
                - Required
                - None
                type: string
              certification:
                default: {}
                description: Certification says what follows from NVCRE's results.
                properties:
                  keepHoldsOnDelete:
                    description: KeepHoldsOnDelete keeps a hold when the Certifications
                      that reported it are deleted.
                    type: boolean
                  policies:
                    description: |-
                      Policies pick the failures that hold a node: one match is enough. With none given,
                      ThresholdViolation and WorkloadFailed hold.
                    items:
                      description: Policy is a CEL expression over failedNode.{name,reason,message}
                        and category.{domain,variant}.
                      properties:
                        match:
                          maxLength: 4096
                          minLength: 1
                          type: string
                        name:
                          maxLength: 63
                          minLength: 1
                          type: string
                      required:
                      - match
                      - name
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  recovery:
                    description: Recovery, if set, repairs a held node and certifies
                      it again.
                    properties:
                      deadline:
                        default: 3h
                        description: Deadline bounds one rerun.
                        maxLength: 28
                        pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                        type: string
                      maxReruns:
                        default: 2
                        description: MaxReruns caps the reruns of each variant in
                          one incident.
                        format: int32
                        maximum: 5
                        minimum: 1
                        type: integer
                      repair:
                        default: true
                        description: Repair climbs one rung of the ladder before each
                          rerun.
                        type: boolean
                      singleNodeVariants:
                        default:
                        - nccl-loopback
                        - nccl-loopback-nvswitch
                        - dcgm-level4
                        description: SingleNodeVariants are the variants that one
                          node can run alone.
                        items:
                          maxLength: 63
                          type: string
                        maxItems: 32
                        type: array
                    type: object
                type: object
              mode:
                default: Observe
                description: Mode Observe only reports what Enforce would do.
                enum:
                - Observe
                - Enforce
                type: string
              nodeSelector:
                description: NodeSelector picks the pool's nodes. It must not be empty.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: an empty nodeSelector would select every node; name a label
                  rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions)
                    && size(self.matchExpressions) > 0)
              proof:
                description: Proof is a test that a node must pass before it is released.
                properties:
                  after:
                    default:
                    - Enrollment
                    - Reboot
                    - Repair
                    description: After lists when the proof is due. A Certification
                      workflow started by hand runs it at any time.
                    items:
                      description: Occasion is an event after which a pool can ask
                        for proof.
                      enum:
                      - Enrollment
                      - Reboot
                      - Repair
                      type: string
                    maxItems: 3
                    type: array
                    x-kubernetes-list-type: set
                  certification:
                    description: Certification is the spec of an NVCRE Certification,
                      without a target.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  deadline:
                    default: 1h
                    description: Deadline bounds one run.
                    maxLength: 28
                    pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                    type: string
                  job:
                    description: Job is the spec of a Job. gpuward ties its pods to
                      the node and lets them tolerate the node's taints.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  maxRuns:
                    default: 2
                    description: MaxRuns caps the runs for one release. A run without
                      a verdict is repeated; a failure only after a recovery.
                    format: int32
                    maximum: 5
                    minimum: 1
                    type: integer
                  namespace:
                    description: Namespace is where the test runs. The default is
                      the controller's.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give either certification or job
                  rule: has(self.certification) != has(self.job)
              repair:
                default: {}
                description: Repair configures the ladder.
                properties:
                  backoff:
                    default: 10s
                    description: Backoff is the pause after the first failed attempt.
                      It doubles up to MaxBackoff.
                    maxLength: 28
                    pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                    type: string
                  ladder:
                    default:
                    - action: restart
                    - action: reinstall
                    - action: rollback
                    description: Ladder lists the rungs in the order in which they
                      are tried.
                    items:
                      description: Rung is one step of the ladder.
                      properties:
                        action:
                          description: Action is one kind of repair.
                          enum:
                          - restart
                          - reinstall
                          - rollback
                          maxLength: 16
                          type: string
                        approval:
                          description: Approval makes each attempt wait for the approve
                            signal.
                          type: boolean
                        timeout:
                          default: 15m
                          description: Timeout bounds one attempt.
                          maxLength: 28
                          pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                          type: string
                      required:
                      - action
                      type: object
                    maxItems: 6
                    type: array
                    x-kubernetes-list-map-keys:
                    - action
                    x-kubernetes-list-type: map
                  maxBackoff:
                    default: 5m
                    description: |-
                      Duration is a span such as 90s, 15m or 1h30m. The pattern keeps out what Go could not parse,
                      since one such pool would break the watch on all of them.
                    maxLength: 28
                    pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                    type: string
                  relapseWindow:
                    default: 1h
                    description: RelapseWindow is how long after a repair a returning
                      fault continues the same incident.
                    maxLength: 28
                    pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                    type: string
                type: object
              resourceName:
                default: nvidia.com/gpu
                description: ResourceName is the resource under which GPUs must be
                  allocatable. Leave it empty where they come through DRA.
                maxLength: 317
                type: string
              taints:
                default: {}
                description: TaintKeys are the keys of the pool's two NoSchedule taints.
                properties:
                  quarantined:
                    default: gpuward.io/quarantined
                    description: 'TaintKey is a Kubernetes qualified name: an optional
                      DNS prefix and a name of up to 63 characters.'
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                    x-kubernetes-validations:
                    - message: the prefix has at most 253 characters
                      rule: self.indexOf('/') <= 253
                    - message: Kubernetes itself adds and removes the taints under
                        node.kubernetes.io/
                      rule: '!self.startsWith(''node.kubernetes.io/'')'
                  unverified:
                    default: gpuward.io/unverified
                    description: 'TaintKey is a Kubernetes qualified name: an optional
                      DNS prefix and a name of up to 63 characters.'
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                    type: string
                    x-kubernetes-validations:
                    - message: the prefix has at most 253 characters
                      rule: self.indexOf('/') <= 253
                    - message: Kubernetes itself adds and removes the taints under
                        node.kubernetes.io/
                      rule: '!self.startsWith(''node.kubernetes.io/'')'
                type: object
                x-kubernetes-validations:
                - message: the two taints need different keys
                  rule: self.unverified != self.quarantined
              verification:
                default: {}
                description: Verification tunes the gate.
                properties:
                  deadline:
                    default: 30m
                    description: Deadline is how long a node may stay gated, or its
                      agent silent, before a person is told.
                    maxLength: 28
                    pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                    type: string
                  flapLimit:
                    default: 3
                    description: FlapLimit is the number of losses of readiness within
                      FlapWindow that makes a node flapping.
                    format: int32
                    maximum: 20
                    minimum: 1
                    type: integer
                  flapWindow:
                    default: 10m
                    description: |-
                      Duration is a span such as 90s, 15m or 1h30m. The pattern keeps out what Go could not parse,
                      since one such pool would break the watch on all of them.
                    maxLength: 28
                    pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                    type: string
                  stableFor:
                    default: 5m
                    description: StableFor is how long a flapping node must stay Ready
                      before it is verified again.
                    maxLength: 28
                    pattern: ^([0-9]{1,5}(ms|s|m|h)){1,4}$
                    type: string
                type: object
            required:
            - nodeSelector
            type: object
          status:
            description: GPUPoolStatus is written by the controller.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              enforcingRevision:
                description: EnforcingRevision is the pool's resourceVersion at that
                  moment. It decides for nodes created in the same second.
                type: string
              enforcingSince:
                description: EnforcingSince is when the pool began to enforce. Older
                  nodes are adopted, newer ones enrolled.
                format: date-time
                type: string
              policies:
                description: 'Policies are the certification policies in force: the
                  last ones that were all valid.'
                items:
                  description: Policy is a CEL expression over failedNode.{name,reason,message}
                    and category.{domain,variant}.
                  properties:
                    match:
                      maxLength: 4096
                      minLength: 1
                      type: string
                    name:
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - match
                  - name
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a pool's name has at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
