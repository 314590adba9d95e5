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
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.phases.Ready
      name: Ready
      type: integer
    - jsonPath: .status.phases.Verifying
      name: Verifying
      type: integer
    - jsonPath: .status.phases.Quarantined
      name: Quarantined
      type: integer
    - jsonPath: .status.phases.Draining
      name: Draining
      type: integer
    - jsonPath: .status.phases.Repairing
      name: Repairing
      type: integer
    - jsonPath: .status.phases.Certifying
      name: Certifying
      type: integer
    - jsonPath: .status.phases.NeedsHuman
      name: NeedsHuman
      type: integer
    - jsonPath: .status.budget.inUse
      name: Disrupted
      type: integer
    - jsonPath: .status.budget.limit
      name: Budget
      type: integer
    - jsonPath: .status.breaker.state
      name: Breaker
      type: string
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .status.observed.nodes
      name: Observed
      type: integer
    - jsonPath: .status.capacity.gpus
      name: GPUs
      priority: 1
      type: integer
    - jsonPath: .status.conflicts.count
      name: Conflicts
      priority: 1
      type: integer
    - jsonPath: .status.observed.wouldHold
      name: WouldHold
      priority: 1
      type: integer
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
              admission:
                description: Admission is about the moment between a node's joining
                  or rebooting and its gate, in which the scheduler can use it.
                properties:
                  disabled:
                    description: Disabled leaves out the MutatingAdmissionPolicies
                      that close that gap.
                    type: boolean
                  evictSlipped:
                    description: EvictSlipped evicts the GPU pods that were scheduled
                      in the gap. They are reported either way.
                    type: boolean
                type: object
              agent:
                default: Required
                description: 'Agent None takes no host steps: a node is verified once
                  it is Ready with GPUs allocatable.'
                enum:
                - Required
                - None
                type: string
              breaker:
                default: {}
                description: |-
                  Breaker stops disruption when many nodes fault together, which is more often a bad check or a bad
                  rollout than bad nodes.
                properties:
                  disabled:
                    description: Disabled turns the breaker off, and closes it.
                    type: boolean
                  max:
                    default: 100
                    description: Max faulting nodes open it, however large the pool.
                    format: int32
                    maximum: 1000
                    type: integer
                  min:
                    default: 3
                    description: Min is the fewest faulting nodes that open it.
                    format: int32
                    minimum: 1
                    type: integer
                  percent:
                    default: 10
                    description: Percent of the pool, kept within Min and Max, is
                      the number of faulting nodes that opens it.
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                  window:
                    default: 10m
                    description: Window is how long a fault counts.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                type: object
                x-kubernetes-validations:
                - message: min must not exceed max
                  rule: '!has(self.min) || !has(self.max) || self.min <= self.max'
              budget:
                default: {}
                description: |-
                  Budget bounds how many of a pool's nodes are disrupted at once. Each limit is a count, or a
                  percentage that is rounded down, and is at least 1.
                properties:
                  max:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 10%
                    description: Max is the limit for the whole pool.
                    pattern: ^(100|[1-9][0-9]?)%$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: give a count from 1 to 1000, or a percentage
                      rule: type(self) != int || (self >= 1 && self <= 1000)
                  maxNeedsHuman:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 20%
                    description: MaxNeedsHuman halts disruption while more nodes than
                      this need a person.
                    pattern: ^(100|[1-9][0-9]?)%$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: give a count from 1 to 100000, or a percentage
                      rule: type(self) != int || (self >= 1 && self <= 100000)
                  per:
                    description: Per adds a limit for each zone or rack.
                    properties:
                      label:
                        description: Label is the key, such as topology.kubernetes.io/zone.
                          Nodes without it form one domain.
                        maxLength: 317
                        minLength: 1
                        pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                        type: string
                      max:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Max is the limit for each value of the label.
                        pattern: ^(100|[1-9][0-9]?)%$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: give a count from 1 to 1000, or a percentage
                          rule: type(self) != int || (self >= 1 && self <= 1000)
                    required:
                    - label
                    - max
                    type: object
                type: object
              burnIn:
                description: BurnIn is a test that idle nodes get again and again,
                  while they stay in service.
                properties:
                  certification:
                    description: Certification is the spec of an NVCRE Certification,
                      without a target.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  deadline:
                    default: 3h
                    description: Deadline bounds one run.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  interval:
                    default: 168h
                    description: Interval is how long a node's last result stays good.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  job:
                    description: Job is the spec of a Job. Unless it names a priority
                      class, any ordinary pod preempts it.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  maxConcurrent:
                    default: 2
                    description: MaxConcurrent caps the nodes that are tested at once.
                    format: int32
                    maximum: 1000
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
              capacity:
                default: {}
                description: Capacity says how a pool counts its schedulable GPUs,
                  and whether it publishes them.
                properties:
                  interval:
                    default: 30s
                    description: Interval is how often the registry and the GPUs in
                      use are read, at most once a second.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  oversubscription:
                    description: Oversubscription applies to the source Nodes. The
                      registry has its own targets.
                    items:
                      description: Oversubscription offers each GPU more than once.
                      properties:
                        percent:
                          description: Percent 150 offers three GPUs for every two.
                          format: int32
                          maximum: 10000
                          minimum: 100
                          type: integer
                        type:
                          description: Type is a GPU type, in any letter case. An
                            entry without one covers all other types.
                          maxLength: 64
                          type: string
                      required:
                      - percent
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  publish:
                    description: Publish offers the GPUs to the scheduler through
                      DRA. It is for GPUs that are served over the network.
                    properties:
                      driver:
                        description: Driver is the DRA driver's name in the ResourceSlices.
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      plugin:
                        description: Plugin is a pod template for the driver's kubelet
                          plugin, which the pool then runs as a DaemonSet.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - driver
                    type: object
                  source:
                    default: Nodes
                    description: CapacitySource says where a pool learns of its GPUs.
                    enum:
                    - Nodes
                    - Registry
                    type: string
                  typeLabel:
                    default: nvidia.com/gpu.product
                    description: TypeLabel is the Node label that names the type of
                      its GPUs.
                    maxLength: 317
                    type: string
                  zones:
                    description: Zones limits the source Registry to these zones.
                      Empty means all.
                    items:
                      maxLength: 63
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: set
                type: object
              certification:
                default: {}
                description: Certification says what follows from NVCRE's results.
                properties:
                  keepHoldsOnDelete:
                    description: KeepHoldsOnDelete keeps a hold when the Certifications
                      that reported it are deleted.
                    type: boolean
                  namespaces:
                    description: Namespaces are those whose Certifications count.
                      With none given, all do. gpuward's own tests always count.
                    items:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: set
                  policies:
                    description: |-
                      Policies pick the failures that hold a node: one match is enough. With none given,
                      ThresholdViolation and WorkloadFailed hold.
                    items:
                      description: Policy is a CEL expression over failedNode.{name,reason,message}
                        and category.{domain,variant}.
                      properties:
                        match:
                          description: Match is a CEL expression that gives true or
                            false.
                          maxLength: 4096
                          minLength: 1
                          type: string
                        name:
                          description: Name stands for the entry in messages.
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
                    default: {}
                    description: Recovery brings a node back from a failed single-node
                      variant.
                    properties:
                      deadline:
                        default: 3h
                        description: Deadline bounds one rerun.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: write a duration like 90s, 15m, 1h30m or 30d
                          rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                      enabled:
                        description: Enabled repairs a held node and certifies it
                          again, with no person involved.
                        type: boolean
                      isolate:
                        description: Isolate tests the nodes of a failed multi-node
                          run in pairs, and repairs those that are to blame.
                        type: boolean
                      keepUnexplained:
                        description: KeepUnexplained returns the nodes that pass in
                          pairs only once some node has been blamed. Otherwise they
                          return at once.
                        type: boolean
                      maxPairs:
                        default: 16
                        description: MaxPairs caps the pairs that one isolation tests
                          at once.
                        format: int32
                        maximum: 256
                        minimum: 1
                        type: integer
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
              faults:
                default: {}
                description: Faults says which signals take a node out, and what should
                  be done about each.
                properties:
                  conditions:
                    description: Conditions are the Node conditions that count as
                      faults.
                    items:
                      description: ConditionFault turns a Node condition into a finding.
                      properties:
                        action:
                          description: Action is the gentlest repair that can help.
                            With none, the finding is only an Event and a metric.
                          enum:
                          - none
                          - reset
                          - reboot
                          - power-cycle
                          - replace
                          - human
                          type: string
                        for:
                          default: 1m
                          description: For is how long the condition must have had
                            that status.
                          maxLength: 28
                          type: string
                          x-kubernetes-validations:
                          - message: write a duration like 90s, 15m, 1h30m or 30d
                            rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                        status:
                          default: "True"
                          description: Status is the one that means trouble.
                          enum:
                          - "True"
                          - "False"
                          type: string
                        type:
                          description: Type is the Node condition's.
                          maxLength: 100
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - message: gpuward deals with this condition itself
                            rule: self != 'Ready' && self != 'NVCRECertFailed'
                        urgency:
                          default: now
                          description: Urgency job-end lets the pods that use GPUs
                            finish before the repair.
                          enum:
                          - now
                          - job-end
                          type: string
                      required:
                      - action
                      - type
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-map-keys:
                    - type
                    x-kubernetes-list-type: map
                  flapLimit:
                    default: 3
                    description: |-
                      FlapLimit is how often within FlapWindow a fault that ends with no repair may come back. At that return the node
                      stays out until it is quiet.
                    format: int32
                    maximum: 20
                    minimum: 1
                    type: integer
                  flapWindow:
                    default: 1h
                    description: FlapWindow is how long a return counts towards FlapLimit.
                      With 0s none does.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  lemons:
                    default: {}
                    description: Lemons finds the nodes that keep failing, for at
                      least two different reasons.
                    properties:
                      action:
                        default: Report
                        description: Action Report only writes an Event. With BurnIn
                          the node must pass the pool's burn-in before it returns,
                          and with Human it waits for clear.
                        enum:
                        - Report
                        - BurnIn
                        - Human
                        type: string
                      incidents:
                        default: 3
                        description: Incidents is how many times a node must have
                          been out within Window.
                        format: int32
                        maximum: 8
                        minimum: 2
                        type: integer
                      window:
                        default: 336h
                        description: Window is how long an incident counts.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: write a duration like 90s, 15m, 1h30m or 30d
                          rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                    type: object
                  quietFor:
                    default: 30m
                    description: QuietFor is how long such a node must have no fault
                      before it returns to service.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  repeatLimit:
                    default: 3
                    description: |-
                      RepeatLimit is the number of incidents within RepeatWindow in which the same GPUs get the same repair.
                      One more needs a person.
                    format: int32
                    maximum: 20
                    minimum: 1
                    type: integer
                  repeatWindow:
                    default: 168h
                    description: RepeatWindow is how long an incident counts towards
                      RepeatLimit.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  rules:
                    description: Rules override the built-in verdicts. The first that
                      matches counts.
                    items:
                      description: |-
                        FaultRule gives a verdict to the findings that a CEL expression matches. It sees
                        finding.{code,detail,device,message,logged} and node.{name,labels}.
                      properties:
                        action:
                          description: Action is the gentlest repair that can help.
                            With none, the finding is only an Event and a metric.
                          enum:
                          - none
                          - reset
                          - reboot
                          - power-cycle
                          - replace
                          - human
                          type: string
                        match:
                          description: Match is a CEL expression that gives true or
                            false.
                          maxLength: 4096
                          minLength: 1
                          type: string
                        name:
                          description: Name stands for the entry in messages.
                          maxLength: 63
                          minLength: 1
                          type: string
                        urgency:
                          default: now
                          description: Urgency job-end lets the pods that use GPUs
                            finish before the repair.
                          enum:
                          - now
                          - job-end
                          type: string
                      required:
                      - action
                      - match
                      - name
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  sources:
                    default: {}
                    description: Sources says what follows from the agent's findings
                      beyond NVIDIA's GPUs and the host service.
                    properties:
                      amdGPUs:
                        default: Act
                        description: AMDGPUs is AMD's Instinct GPUs.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        type: string
                      disks:
                        default: Act
                        description: Disks is the NVMe drives and the host's own file
                          systems.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        type: string
                      extraChecks:
                        default: Act
                        description: ExtraChecks is the commands of that name in the
                          agent's configuration.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        type: string
                      memory:
                        default: Act
                        description: Memory is the host's memory and processors.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        type: string
                      network:
                        default: Act
                        description: Network is the InfiniBand, RoCE and EFA ports.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        type: string
                      pcie:
                        default: Act
                        description: PCIe is the links to the GPUs and the network
                          cards.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        type: string
                    type: object
                  unallocatableAfter:
                    default: 10m
                    description: UnallocatableAfter is how long fewer GPUs may be
                      allocatable than are there before the device plugin is restarted.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                type: object
              maintenance:
                description: Maintenance says how a pool meets work that others have
                  planned.
                properties:
                  notices:
                    description: Notices are the marks by which a cloud announces
                      its maintenance of a node.
                    items:
                      description: Notice matches one label, taint or condition of
                        a Node, or those of a preset.
                      properties:
                        condition:
                          description: Condition is the type of a condition that is
                            true.
                          maxLength: 317
                          minLength: 1
                          type: string
                        drainAhead:
                          default: 10m
                          description: DrainAhead is how long before the start its
                            jobs are evicted.
                          maxLength: 28
                          type: string
                          x-kubernetes-validations:
                          - message: write a duration like 90s, 15m, 1h30m or 30d
                            rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                        except:
                          description: Except passes over a value or message that
                            begins with this.
                          maxLength: 63
                          type: string
                        holdAhead:
                          default: 1h
                          description: HoldAhead is how long before the start the
                            node takes no new work.
                          maxLength: 28
                          type: string
                          x-kubernetes-validations:
                          - message: write a duration like 90s, 15m, 1h30m or 30d
                            rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                        label:
                          description: Label is a label's key.
                          maxLength: 317
                          minLength: 1
                          type: string
                        preset:
                          description: Preset knows the marks of GKE, of AKS, or of
                            AWS's node termination handler.
                          enum:
                          - GKE
                          - AKS
                          - AWS
                          type: string
                        startTime:
                          description: StartTime is the form in which the value or
                            the condition's message gives the start. Without a start,
                            it is now.
                          enum:
                          - UnixSeconds
                          - RFC3339
                          - RFC1123
                          type: string
                        taint:
                          description: Taint is a taint's key.
                          maxLength: 317
                          minLength: 1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give one of preset, label, taint and condition
                        rule: '[has(self.preset), has(self.label), has(self.taint),
                          has(self.condition)].exists_one(given, given)'
                    maxItems: 16
                    type: array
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
                    default: 3h
                    description: Deadline bounds one run. For dcgm-level4, which takes
                      an hour and a half, "1h" counts as the default.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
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
              registry:
                description: Registry enrolls new hosts with the control plane that
                  the settings name.
                properties:
                  minDriverVersion:
                    description: MinDriverVersion is the oldest driver with which
                      a host is enrolled.
                    pattern: ^[0-9]{1,6}(\.[0-9]{1,6}){0,3}$
                    type: string
                  timeout:
                    default: 30s
                    description: Timeout bounds each request to the registry.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  tokenLifetime:
                    default: 30m
                    description: TokenLifetime is how long an enrollment token can
                      be used.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                type: object
              repair:
                default: {}
                description: Repair configures the ladder.
                properties:
                  backoff:
                    default: 10s
                    description: Backoff is the pause after the first failed attempt.
                      It doubles up to MaxBackoff.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  drain:
                    default: {}
                    description: Drain says how a node is emptied. DaemonSet and mirror
                      pods always stay.
                    properties:
                      evictOnUrgentFault:
                        description: EvictOnUrgentFault evicts the pods that use GPUs
                          as soon as one is lost, without waiting for a rung.
                        type: boolean
                      force:
                        description: Force deletes the pods that are left at the timeout,
                          whatever their disruption budgets say.
                        type: boolean
                      jobDeadline:
                        default: 24h
                        description: JobDeadline is how long a node waits for jobs
                          before a person is told. It goes on waiting.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: write a duration like 90s, 15m, 1h30m or 30d
                          rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                      rules:
                        description: Rules say which pods may finish first. The first
                          that matches counts; other pods are evicted.
                        items:
                          description: DrainRule gives a mode to the pods that match
                            both its namespaces and its selector.
                          properties:
                            deadline:
                              description: Deadline counts from the start of the incident.
                              maxLength: 28
                              type: string
                              x-kubernetes-validations:
                              - message: write a duration like 90s, 15m, 1h30m or
                                  30d
                                rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                            mode:
                              description: DrainMode says what happens to a pod.
                              enum:
                              - Evict
                              - Finish
                              - FinishUntil
                              - Ignore
                              type: string
                            namespaces:
                              description: Namespaces limits the rule to the pods
                                in them.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 64
                              type: array
                            podSelector:
                              description: |-
                                A label selector is a label query over a set of resources. The result of matchLabels and
                                matchExpressions are ANDed. An empty label selector matches all objects. A null
                                label selector matches no objects.
                              properties:
                                matchExpressions:
                                  description: matchExpressions is a list of label
                                    selector requirements. The requirements are ANDed.
                                  items:
                                    description: |-
                                      A label selector requirement is a selector that contains values, a key, and an operator that
                                      relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the
                                          selector applies to.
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
                          required:
                          - mode
                          type: object
                          x-kubernetes-validations:
                          - message: FinishUntil needs a deadline, and no other mode
                              takes one
                            rule: (self.mode == 'FinishUntil') == has(self.deadline)
                        maxItems: 32
                        type: array
                      stuckAfter:
                        default: 2m
                        description: StuckAfter is how long past its grace period
                          a pod counts as stuck. A stuck pod does not block a reboot
                          or a hook.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: write a duration like 90s, 15m, 1h30m or 30d
                          rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                      timeout:
                        default: 10m
                        description: Timeout is how long evictions may be refused
                          before the node gives its slot to another and queues again.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: write a duration like 90s, 15m, 1h30m or 30d
                          rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                    type: object
                  driverLabel:
                    description: |-
                      DriverLabel is the Node label by which the GPU Operator's NVIDIADriver objects pick their nodes.
                      With it, the gpu-operator profile can roll back by moving a node to the object with the last good version.
                    maxLength: 317
                    type: string
                  ladder:
                    default:
                    - action: restart
                    - action: reinstall
                    - action: rollback
                    - action: reset-gpu
                      for:
                      - GPU
                      - Outside
                    - action: reboot
                      for:
                      - GPU
                      - Outside
                    description: Ladder lists the rungs in the order in which they
                      are tried.
                    items:
                      description: Rung is one step of the ladder. Every rung but
                        a restart without a drain is disruptive.
                      properties:
                        action:
                          description: Action is one kind of repair.
                          enum:
                          - restart
                          - reinstall
                          - rollback
                          - reset-gpu
                          - reboot
                          - power-cycle
                          - replace
                          - hook
                          maxLength: 16
                          type: string
                        approval:
                          description: Approval makes each attempt wait for the approve
                            signal. It defaults to true from reset-gpu up.
                          type: boolean
                        attempts:
                          anyOf:
                          - type: integer
                          - type: string
                          default: 1
                          description: Attempts is a number, or "unlimited".
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: give a number from 1 to 1000, or unlimited
                            rule: 'type(self) == int ? self >= 1 && self <= 1000 :
                              self == ''unlimited'''
                        drain:
                          description: |-
                            Drain empties the node first. It defaults to true from reset-gpu up, for the replacement of a driver pod, and
                            where a running fabric manager would be stopped.
                          type: boolean
                        for:
                          description: For limits the rung to some symptoms. With
                            none, it serves all.
                          items:
                            description: Symptom is a class of trouble.
                            enum:
                            - Service
                            - GPU
                            - DevicePlugin
                            - Outside
                            - NotReady
                            - Certification
                            type: string
                          maxItems: 6
                          type: array
                          x-kubernetes-list-type: set
                        hook:
                          description: Hook hands a node to something else, such as
                            a power cycle or a replacement.
                          properties:
                            job:
                              description: Job is the spec of a Job, which runs in
                                the controller's namespace and away from the node.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            url:
                              description: URL gets one POST for each attempt.
                              maxLength: 2048
                              pattern: ^https?://[^@\s/]+(/\S*)?$
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: give either url or job
                            rule: has(self.url) != has(self.job)
                        metal3:
                          description: Metal3 has the Bare Metal Operator cycle a
                            host's power.
                          properties:
                            namespace:
                              description: Namespace has the BareMetalHost whose name,
                                or else whose host name, is the Node's.
                              maxLength: 63
                              minLength: 1
                              type: string
                          required:
                          - namespace
                          type: object
                        name:
                          description: Name tells apart several rungs with one action.
                            It defaults to the action.
                          maxLength: 32
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        redfish:
                          description: Redfish switches a host off and on through
                            its BMC.
                          properties:
                            addressTemplate:
                              description: AddressTemplate is the URL for a node that
                                has no key. In it, {node} stands for the Node's name,
                                and {host} for that up to its first dot.
                              maxLength: 512
                              type: string
                            offFor:
                              default: 10s
                              description: OffFor is how long the host stays off.
                              maxLength: 28
                              type: string
                              x-kubernetes-validations:
                              - message: write a duration like 90s, 15m, 1h30m or
                                  30d
                                rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                            outOfService:
                              description: OutOfService sets the taint node.kubernetes.io/out-of-service
                                while the host is off, which frees its pods' volumes.
                              type: boolean
                            secretName:
                              description: |-
                                SecretName is a Secret in the controller's namespace. It has username, password, an optional ca.crt, and an
                                optional key for each node, named after it, with its BMC's URL.
                              maxLength: 253
                              minLength: 1
                              type: string
                          required:
                          - secretName
                          type: object
                        replace:
                          description: Replace asks a node's owner for another one.
                          properties:
                            label:
                              description: Label is key=value, such as example.com/replace=true.
                              maxLength: 381
                              pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?=([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                              type: string
                            machineNamespace:
                              description: MachineNamespace has the cluster's Machines.
                              maxLength: 63
                              minLength: 1
                              type: string
                            owner:
                              description: |-
                                Owner Karpenter deletes the node's NodeClaim, ClusterAPI marks its Machine for remediation, GKE reports a faulty
                                host, and Label sets a label on the Node.
                              enum:
                              - Karpenter
                              - ClusterAPI
                              - GKE
                              - Label
                              type: string
                          required:
                          - owner
                          type: object
                          x-kubernetes-validations:
                          - message: the owner Label needs label, and no other takes
                              it
                            rule: (self.owner == 'Label') == has(self.label)
                          - message: the owner ClusterAPI needs machineNamespace,
                              and no other takes it
                            rule: (self.owner == 'ClusterAPI') == has(self.machineNamespace)
                        timeout:
                          default: 15m
                          description: Timeout bounds one attempt. From a reboot up,
                            it includes the node's return.
                          maxLength: 28
                          type: string
                          x-kubernetes-validations:
                          - message: write a duration like 90s, 15m, 1h30m or 30d
                            rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                      required:
                      - action
                      type: object
                      x-kubernetes-validations:
                      - message: the hook rung needs hook, and no other rung takes
                          it
                        rule: (self.action == 'hook') == has(self.hook)
                      - message: the power-cycle rung needs either redfish or metal3,
                          and no other rung takes them
                        rule: 'self.action == ''power-cycle'' ? has(self.redfish)
                          != has(self.metal3) : !has(self.redfish) && !has(self.metal3)'
                      - message: the replace rung needs replace, and no other rung
                          takes it
                        rule: (self.action == 'replace') == has(self.replace)
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                    x-kubernetes-validations:
                    - message: 'Duplicate rung: give each a name of its own'
                      rule: 'self.all(a, self.exists_one(b, (has(a.name) ? a.name
                        : a.action) == (has(b.name) ? b.name : b.action)))'
                  maxBackoff:
                    default: 5m
                    description: MaxBackoff is the longest pause between attempts.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  notReadyAfter:
                    default: 10m
                    description: NotReadyAfter is how long a node may stay NotReady
                      before that is a fault for a power-cycle, hook or replace rung.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  relapseWindow:
                    default: 1h
                    description: RelapseWindow is how long after a repair a returning
                      fault continues the same incident.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  replacements:
                    default: {}
                    description: Replacements bounds how fast a pool gives its nodes
                      up.
                    properties:
                      holdSlotFor:
                        default: 30m
                        description: HoldSlotFor is how long a replacement keeps its
                          slot of the budget after the Node has gone, while the new
                          one comes.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: write a duration like 90s, 15m, 1h30m or 30d
                          rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                      max:
                        default: 3
                        description: Max is the most replacements within Window.
                        format: int32
                        maximum: 1000
                        minimum: 1
                        type: integer
                      window:
                        default: 24h
                        description: Window is how long a replacement counts.
                        maxLength: 28
                        type: string
                        x-kubernetes-validations:
                        - message: write a duration like 90s, 15m, 1h30m or 30d
                          rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                    type: object
                  upgradeDeadline:
                    default: 2h
                    description: UpgradeDeadline is how long a driver upgrade by the
                      GPU Operator keeps gpuward off a node.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  windows:
                    description: Windows are the times at which a disruptive rung
                      may start. With none, it may start at any time.
                    items:
                      description: Window is a time that recurs.
                      properties:
                        days:
                          description: Days are those on which the window opens. With
                            none, it opens every day.
                          items:
                            description: Weekday is a day of the week.
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          type: array
                        duration:
                          description: Duration is how long the window stays open.
                          maxLength: 28
                          type: string
                          x-kubernetes-validations:
                          - message: write a duration like 90s, 15m, 1h30m or 30d
                            rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                        start:
                          description: Start is a time of day, such as "22:00".
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          default: UTC
                          description: TimeZone is an IANA name, such as Europe/Berlin.
                          maxLength: 64
                          type: string
                      required:
                      - duration
                      - start
                      type: object
                    maxItems: 16
                    type: array
                type: object
              resourceName:
                default: nvidia.com/gpu
                description: ResourceName is the resource under which GPUs must be
                  allocatable. Leave it empty where they come through DRA.
                maxLength: 317
                pattern: ^$|^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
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
                  rule: '!has(self.unverified) || !has(self.quarantined) || self.unverified
                    != self.quarantined'
              teardown:
                default: {}
                description: Teardown tunes the deletion of a pool.
                properties:
                  heldNodes:
                    default: Keep
                    description: HeldNodes Keep leaves a held node its taints and
                      its record. Release puts it back in service, unproven.
                    enum:
                    - Keep
                    - Release
                    type: string
                type: object
              verification:
                default: {}
                description: Verification tunes the gate.
                properties:
                  deadline:
                    default: 30m
                    description: Deadline is how long a node may stay gated, or its
                      agent silent, before a person is told.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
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
                    description: FlapWindow is how long a loss of readiness counts
                      towards FlapLimit.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                  gpus:
                    default: 1
                    description: GPUs is the fewest GPUs with which a node passes.
                    format: int32
                    maximum: 32
                    minimum: 1
                    type: integer
                  rdmaPorts:
                    description: RDMAPorts is the fewest active InfiniBand, RoCE or
                      EFA ports with which a node passes. It needs the agent.
                    format: int32
                    maximum: 64
                    minimum: 0
                    type: integer
                  stableFor:
                    default: 5m
                    description: StableFor is how long a flapping node must stay Ready
                      before it is verified again.
                    maxLength: 28
                    type: string
                    x-kubernetes-validations:
                    - message: write a duration like 90s, 15m, 1h30m or 30d
                      rule: self.matches('^([0-9]{1,4}d([0-9]{1,5}(ms|s|m|h)){0,3}|([0-9]{1,5}(ms|s|m|h)){1,4})$')
                type: object
            required:
            - nodeSelector
            type: object
            x-kubernetes-validations:
            - message: verification.rdmaPorts needs the agent
              rule: '!has(self.verification) || !has(self.verification.rdmaPorts)
                || self.verification.rdmaPorts == 0 || self.agent == ''Required'''
            - message: a registry needs the agent
              rule: '!has(self.registry) || self.agent == ''Required'''
            - message: capacity.publish needs mode Enforce, since Observe changes
                nothing
              rule: '!has(self.capacity) || !has(self.capacity.publish) || self.mode
                == ''Enforce'''
          status:
            description: GPUPoolStatus is written by the controller.
            properties:
              breaker:
                description: BreakerStatus is the breaker's memory.
                properties:
                  faults:
                    description: Faults are the nodes that faulted within the window.
                    items:
                      description: CountedFault is one node that counts towards opening
                        the breaker.
                      properties:
                        at:
                          format: date-time
                          type: string
                        node:
                          type: string
                      required:
                      - at
                      - node
                      type: object
                    type: array
                  openedAt:
                    format: date-time
                    type: string
                  reset:
                    description: Reset is the value of the reset annotation that was
                      last acted on.
                    type: string
                  resetAt:
                    description: ResetAt acknowledges every fault that began before
                      it.
                    format: date-time
                    type: string
                  state:
                    description: BreakerState is Closed or Open.
                    type: string
                required:
                - state
                type: object
              budget:
                description: BudgetStatus is the budget's ledger. It changes only
                  by compare-and-swap on the pool.
                properties:
                  halted:
                    description: Halted says why no slot is given out, if that is
                      so.
                    type: string
                  inUse:
                    format: int32
                    type: integer
                  limit:
                    format: int32
                    type: integer
                  replacements:
                    description: Replacements are those that still count, or still
                      have a slot.
                    items:
                      description: Replacement is one that has got a slot of the budget.
                      properties:
                        at:
                          format: date-time
                          type: string
                        ended:
                          description: Ended is when the Node went, or its attempt
                            was given up.
                          format: date-time
                          type: string
                        node:
                          type: string
                        ticket:
                          type: string
                        uid:
                          type: string
                      required:
                      - at
                      - node
                      - ticket
                      - uid
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  slots:
                    items:
                      description: Slot is one node's leave to be disrupted.
                      properties:
                        domain:
                          type: string
                        node:
                          type: string
                        ticket:
                          description: Ticket ties the slot to one attempt. The slot
                            is free once the node's record no longer has it.
                          type: string
                      required:
                      - node
                      - ticket
                      type: object
                    type: array
                  waiting:
                    description: Waiting is the number of nodes that queue for a slot.
                    format: int32
                    type: integer
                required:
                - inUse
                - limit
                - waiting
                type: object
              capacity:
                description: CapacityStatus is the last count that succeeded.
                properties:
                  gpus:
                    description: GPUs is the sum over all zones and types.
                    format: int32
                    type: integer
                  offers:
                    description: Offers has at most 256 entries.
                    items:
                      description: Offer is the schedulable GPUs of one type in one
                        zone.
                      properties:
                        gpus:
                          description: GPUs is HostGPUs after oversubscription, or
                            the GPUs in use if those are more.
                          format: int32
                          type: integer
                        hostGPUs:
                          description: HostGPUs are those of the hosts that are neither
                            cordoned nor held.
                          format: int32
                          type: integer
                        type:
                          type: string
                        zone:
                          type: string
                      required:
                      - gpus
                      - hostGPUs
                      - type
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - gpus
                type: object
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
              conflicts:
                description: Conflicts are the nodes that an enforcing pool selects
                  and another pool has.
                properties:
                  count:
                    format: int32
                    type: integer
                  nodes:
                    description: Nodes are the first 100 by name.
                    items:
                      description: Conflict is one such node.
                      properties:
                        node:
                          type: string
                        owner:
                          type: string
                      required:
                      - node
                      - owner
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - count
                type: object
              enforcingAfter:
                description: EnforcingAfter names the nodes that were created earlier
                  in that same second.
                items:
                  type: string
                type: array
              enforcingRevision:
                description: EnforcingRevision is the pool's resourceVersion at that
                  moment. It decides for nodes created in the same second.
                type: string
              enforcingSince:
                description: EnforcingSince is when the pool began to enforce. Older
                  nodes are adopted, newer ones enrolled.
                format: date-time
                type: string
              faultRules:
                description: FaultRules are the fault rules in force, likewise.
                items:
                  description: |-
                    FaultRule gives a verdict to the findings that a CEL expression matches. It sees
                    finding.{code,detail,device,message,logged} and node.{name,labels}.
                  properties:
                    action:
                      description: Action is the gentlest repair that can help. With
                        none, the finding is only an Event and a metric.
                      enum:
                      - none
                      - reset
                      - reboot
                      - power-cycle
                      - replace
                      - human
                      type: string
                    match:
                      description: Match is a CEL expression that gives true or false.
                      maxLength: 4096
                      minLength: 1
                      type: string
                    name:
                      description: Name stands for the entry in messages.
                      maxLength: 63
                      minLength: 1
                      type: string
                    urgency:
                      default: now
                      description: Urgency job-end lets the pods that use GPUs finish
                        before the repair.
                      enum:
                      - now
                      - job-end
                      type: string
                  required:
                  - action
                  - match
                  - name
                  type: object
                type: array
              incidentsSince:
                description: IncidentsSince is the time from which on every incident
                  of the pool is still kept.
                format: date-time
                type: string
              matters:
                items:
                  description: Matter is something that a workflow over many nodes
                    has to tell a person.
                  properties:
                    command:
                      description: Command is what a person can type.
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    since:
                      format: date-time
                      type: string
                    until:
                      description: Until ends the matter of a workflow that no longer
                        renews it.
                      format: date-time
                      type: string
                    workflow:
                      description: Workflow is the id of that workflow.
                      type: string
                  required:
                  - message
                  - reason
                  - since
                  - until
                  - workflow
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              nodeSelector:
                description: 'NodeSelector is the selector in force: the last one
                  that was valid.'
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
              nodes:
                description: Nodes is the number of nodes that the pool owns.
                format: int32
                type: integer
              observed:
                description: Observed is what a pool in Observe mode would do if it
                  were switched to Enforce now.
                properties:
                  actions:
                    description: Actions are the first 100 of these by name.
                    items:
                      description: ObservedAction is what would be done to one node.
                      properties:
                        approval:
                          description: Approval is true if that rung would wait for
                            a person.
                          type: boolean
                        holds:
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        logged:
                          description: Logged are the holds that rest on kernel lines.
                            A switch to Enforce ignores the lines from before it.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        node:
                          type: string
                        repair:
                          description: Repair is the first rung that would be tried.
                          type: string
                      required:
                      - holds
                      - node
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  nodes:
                    description: Nodes is the number that it would adopt.
                    format: int32
                    type: integer
                  wouldHold:
                    description: WouldHold is the number of those that it would taint.
                    format: int32
                    type: integer
                required:
                - nodes
                - wouldHold
                type: object
              phases:
                additionalProperties:
                  format: int32
                  type: integer
                description: Phases counts those nodes by phase.
                type: object
              policies:
                description: 'Policies are the certification policies in force: the
                  last ones that were all valid.'
                items:
                  description: Policy is a CEL expression over failedNode.{name,reason,message}
                    and category.{domain,variant}.
                  properties:
                    match:
                      description: Match is a CEL expression that gives true or false.
                      maxLength: 4096
                      minLength: 1
                      type: string
                    name:
                      description: Name stands for the entry in messages.
                      maxLength: 63
                      minLength: 1
                      type: string
                  required:
                  - match
                  - name
                  type: object
                type: array
              portsLost:
                description: |-
                  PortsLost tells of many nodes that have lost network ports together, as when a switch restarts. They stay out of
                  service meanwhile, and get no repair for it.
                properties:
                  domains:
                    description: Domains are their values of the label budget.per.label.
                      With none, the loss is the whole pool's.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  ended:
                    description: Ended is when too few were left. The rest have two
                      more minutes, and then a fault of their own.
                    format: date-time
                    type: string
                  nodes:
                    description: Nodes is the most that were affected at once.
                    format: int32
                    type: integer
                  since:
                    format: date-time
                    type: string
                required:
                - nodes
                - since
                type: object
              readinessLost:
                description: |-
                  ReadinessLost tells of many nodes that have lost readiness together, which counts against none of them.
                  It stands until the pool's verification.flapWindow has passed with no such loss.
                properties:
                  domain:
                    description: Domain is the value of the label budget.per.label,
                      if they all have the same.
                    type: string
                  last:
                    format: date-time
                    type: string
                  nodes:
                    description: Nodes is the most that were down at once.
                    format: int32
                    type: integer
                  since:
                    format: date-time
                    type: string
                required:
                - last
                - nodes
                - since
                type: object
              strays:
                description: |-
                  Strays are the nodes of a deleted pool that its selector does not match. Like those that it
                  matches, no other pool gets them until this one is gone.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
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
