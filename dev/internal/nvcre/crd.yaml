# Lenient on purpose: tests store results that the real engine should never write.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: certifications.nvcre.nvidia.com
spec:
  group: nvcre.nvidia.com
  scope: Namespaced
  names:
    kind: Certification
    listKind: CertificationList
    plural: certifications
    singular: certification
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: State
          type: string
          jsonPath: .status.conditions[?(@.status=="True")].type
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [target]
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: spec is immutable
              properties:
                target:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
