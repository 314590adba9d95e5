---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodehealths.gpuward.io
spec:
  group: gpuward.io
  names:
    kind: NodeHealth
    listKind: NodeHealthList
    plural: nodehealths
    singular: nodehealth
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.gpuCount
      name: GPUs
      type: integer
    - jsonPath: .status.driverVersion
      name: Driver
      type: string
    - jsonPath: .status.service.state
      name: Service
      type: string
    - jsonPath: .status.findings[0].code
      name: Finding
      type: string
    - jsonPath: .status.gpusUnknown
      name: Unknown
      priority: 1
      type: string
    - jsonPath: .status.service.version
      name: Version
      priority: 1
      type: string
    - jsonPath: .status.bootID
      name: Boot
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          NodeHealth is an agent's report on its node, and has the node's name. The agent writes it only
          when something changed. It has no status subresource, so that a report is one write.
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
          status:
            description: NodeHealthStatus is what the agent saw during one boot.
            properties:
              bootID:
                description: BootID is the boot that this report belongs to. A report
                  of another boot counts for nothing.
                maxLength: 128
                minLength: 1
                type: string
              checksUnknown:
                description: ChecksUnknown names the NVML calls that failed while
                  the rest answered. That is no fault.
                maxLength: 512
                type: string
              driverVersion:
                maxLength: 64
                type: string
              findings:
                description: Findings are the open faults and all that were logged
                  during this boot, the most serious first.
                items:
                  description: Finding is one open fault.
                  properties:
                    code:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    detail:
                      description: Detail tells apart the meanings of one code, such
                        as fatal and nonfatal.
                      maxLength: 32
                      type: string
                    device:
                      description: Device is the PCI address of the device concerned,
                        if it is known, or the name of an extra check.
                      maxLength: 32
                      type: string
                    dismissed:
                      description: |-
                        Dismissed is true for a finding that has been cleared, or a logged one that has been cured. A logged
                        one stays so for the boot, even if the node loses its record.
                      type: boolean
                    logged:
                      description: |-
                        Logged is true for a finding from the kernel log or an error counter. It stays for the rest of the boot, even if
                        the fault is cured, and its Since moves when the fault recurs.
                      type: boolean
                    message:
                      maxLength: 512
                      type: string
                    since:
                      description: 'Since identifies this occurrence: it stays the
                        same while the fault lasts, across restarts of the agent.'
                      format: date-time
                      type: string
                    unconfirmed:
                      description: |-
                        Unconfirmed is true for a finding of which no reading has told since a reset or a reboot. It
                        calls for no repair, and is not cured either.
                      type: boolean
                  required:
                  - code
                  - since
                  type: object
                maxItems: 64
                type: array
              gpuCount:
                description: GPUCount is the length of GPUs.
                format: int32
                minimum: 0
                type: integer
              gpuHolders:
                description: GPUHolders are what had a GPU open at the last inspection
                  of a repair, and the built-in reset cannot stop.
                items:
                  description: GPUHolder is a process that has a GPU open.
                  properties:
                    pod:
                      description: Pod is the UID of its pod, if it has one.
                      maxLength: 64
                      type: string
                    process:
                      maxLength: 64
                      type: string
                  required:
                  - process
                  type: object
                maxItems: 32
                type: array
              gpus:
                description: GPUs are those that NVML could read and those that virtual
                  machines have, ordered by address.
                items:
                  description: GPU identifies one device.
                  properties:
                    address:
                      description: Address is the PCI address as the kernel spells
                        it, such as 0000:07:00.
                      maxLength: 32
                      type: string
                    mig:
                      description: MIG is true when the GPU is partitioned, and so
                        may be advertised under other resource names.
                      type: boolean
                    model:
                      maxLength: 96
                      type: string
                    passthrough:
                      description: Passthrough is true when the GPU is handed to a
                        virtual machine. NVML cannot read it then, and its UUID may
                        be empty.
                      type: boolean
                    serial:
                      maxLength: 32
                      type: string
                    uuid:
                      maxLength: 96
                      type: string
                  required:
                  - address
                  - uuid
                  type: object
                maxItems: 32
                type: array
              gpusSettling:
                description: GPUsSettling names a problem of the fabric or the links
                  that has yet to last. It is no fault, and keeps the gate shut.
                maxLength: 512
                type: string
              gpusUnknown:
                description: GPUsUnknown says why NVML gave no answer. That is no
                  fault.
                maxLength: 512
                type: string
              hardware:
                description: Hardware is absent until the agent has read the host
                  beyond its GPUs.
                properties:
                  portsDown:
                    description: PortsDown counts those that have been active during
                      this boot, and are not now.
                    format: int32
                    minimum: 0
                    type: integer
                  rdmaPorts:
                    description: RDMAPorts counts the active ports, leaving out virtual
                      functions and management ports.
                    format: int32
                    minimum: 0
                    type: integer
                  settling:
                    description: Settling are the problems that have yet to last.
                      They are no faults, and keep the gate shut.
                    items:
                      description: Doubt is something that shows neither a fault nor
                        its cure.
                      properties:
                        device:
                          description: Device is as in the finding that the doubt
                            is about. It is empty if it is about none.
                          maxLength: 32
                          type: string
                        message:
                          maxLength: 256
                          type: string
                        source:
                          description: FaultSource is a part of the host that the
                            agent reads.
                          maxLength: 32
                          type: string
                      required:
                      - message
                      - source
                      type: object
                    maxItems: 96
                    type: array
                  unknown:
                    description: Unknown are the checks that gave no answer. They
                      are no faults.
                    items:
                      description: Doubt is something that shows neither a fault nor
                        its cure.
                      properties:
                        device:
                          description: Device is as in the finding that the doubt
                            is about. It is empty if it is about none.
                          maxLength: 32
                          type: string
                        message:
                          maxLength: 256
                          type: string
                        source:
                          description: FaultSource is a part of the host that the
                            agent reads.
                          maxLength: 32
                          type: string
                      required:
                      - message
                      - source
                      type: object
                    maxItems: 96
                    type: array
                type: object
              kernel:
                description: Kernel is the kernel's release.
                maxLength: 128
                type: string
              kernelLogUnknown:
                description: KernelLogUnknown says why the kernel log cannot be read.
                  That is no fault.
                maxLength: 512
                type: string
              operations:
                description: Operations are what the agent's configuration offers
                  as planned work.
                items:
                  description: Operation is such a command, as the agent offers it.
                  properties:
                    name:
                      maxLength: 32
                      type: string
                    reboot:
                      description: Reboot is true if the host must be rebooted afterwards,
                        and Undo if there is a command that takes the change back.
                      type: boolean
                    timeoutSeconds:
                      format: int32
                      maximum: 86400
                      minimum: 1
                      type: integer
                    undo:
                      type: boolean
                  required:
                  - name
                  - timeoutSeconds
                  type: object
                maxItems: 16
                type: array
              service:
                description: Service describes the host service that the agent looks
                  after.
                properties:
                  actions:
                    description: Actions are the repairs that the agent is configured
                      to carry out.
                    items:
                      description: Action is one kind of repair.
                      maxLength: 32
                      type: string
                    maxItems: 16
                    type: array
                  disruptive:
                    description: Disruptive are those that would now stop a running
                      fabric manager, and with it the jobs.
                    items:
                      description: Action is one kind of repair.
                      maxLength: 32
                      type: string
                    maxItems: 16
                    type: array
                  message:
                    description: Message says why the state is not Healthy.
                    maxLength: 512
                    type: string
                  profile:
                    description: Profile is the kind of host profile that the agent
                      runs with.
                    maxLength: 63
                    type: string
                  published:
                    description: Published is the version that an update would install.
                      It is looked up only while the service is unhealthy.
                    maxLength: 128
                    type: string
                  state:
                    description: ServiceState is the debounced result of the host
                      service's check.
                    enum:
                    - None
                    - Healthy
                    - Unhealthy
                    - Unknown
                    type: string
                  version:
                    description: 'Version identifies what is installed: a package
                      version or a checksum.'
                    maxLength: 128
                    type: string
                required:
                - state
                type: object
              vbios:
                description: VBIOS has each version that the GPUs have.
                items:
                  maxLength: 64
                  type: string
                maxItems: 32
                type: array
            required:
            - bootID
            - service
            type: object
        required:
        - status
        type: object
    served: true
    storage: true
    subresources: {}
