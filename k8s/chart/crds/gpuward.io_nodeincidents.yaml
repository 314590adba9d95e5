---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodeincidents.gpuward.io
spec:
  group: gpuward.io
  names:
    kind: NodeIncident
    listKind: NodeIncidentList
    plural: nodeincidents
    singular: nodeincident
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .spec.faults[0].code
      name: Fault
      type: string
    - jsonPath: .spec.planned
      name: Planned
      type: string
    - jsonPath: .spec.outcome
      name: Outcome
      type: string
    - jsonPath: .spec.began
      name: Began
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: NodeIncident records one stretch in which a node was out of service.
          It outlives the Node.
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
            description: IncidentSpec is written by the controller.
            properties:
              began:
                format: date-time
                type: string
              clearedBy:
                type: string
              ended:
                description: Ended and Outcome are absent while the node is out.
                format: date-time
                type: string
              faults:
                items:
                  description: IncidentFault is a fault or a failed certification.
                  properties:
                    code:
                      type: string
                    device:
                      type: string
                    id:
                      description: ID is that of its hold.
                      type: string
                    message:
                      type: string
                  required:
                  - code
                  - id
                  type: object
                maxItems: 16
                type: array
              gpuCount:
                format: int32
                type: integer
              gpus:
                items:
                  description: IncidentGPU is one that the node had.
                  properties:
                    address:
                      type: string
                    serial:
                      description: Serial is the UUID of a GPU that has none.
                      type: string
                  required:
                  - address
                  - serial
                  type: object
                maxItems: 32
                type: array
              morePods:
                type: boolean
              node:
                type: string
              outcome:
                type: string
              planned:
                description: Planned says what work took the node out. It is empty
                  once the node has had a fault.
                type: string
              pods:
                description: Pods are the first 20 that were warned or evicted. MorePods
                  is true if there were others.
                items:
                  description: IncidentPod is one that the incident has affected.
                  properties:
                    evicted:
                      description: Evicted is false for a pod that was only warned.
                      type: boolean
                    name:
                      type: string
                    namespace:
                      type: string
                    owner:
                      description: Owner is its job, as kind/name.
                      type: string
                  required:
                  - name
                  - namespace
                  type: object
                maxItems: 20
                type: array
              pool:
                type: string
              rack:
                description: Rack is the node's value of the label in budget.per,
                  or else its NVLink clique.
                type: string
              rungs:
                description: Rungs are the last 12 attempts, oldest first.
                items:
                  description: IncidentRung is one attempt.
                  properties:
                    action:
                      type: string
                    approvedBy:
                      type: string
                    name:
                      type: string
                    planned:
                      description: Planned is true for an action of planned work,
                        whose result says only whether it has run.
                      type: boolean
                    result:
                      description: Result is succeeded or failed, once that is known.
                      type: string
                    version:
                      type: string
                  required:
                  - action
                  type: object
                maxItems: 12
                type: array
              waited:
                description: Waited is the part of an incident in which gpuward had
                  to wait, in seconds.
                properties:
                  jobs:
                    format: int64
                    type: integer
                  people:
                    format: int64
                    type: integer
                  slots:
                    description: Slots includes the wait for a window.
                    format: int64
                    type: integer
                type: object
            required:
            - began
            - node
            - pool
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
