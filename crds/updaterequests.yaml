# Generated from src/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: updaterequests.kyverno.io
spec:
  group: kyverno.io
  names:
    categories:
    - kyverno
    kind: UpdateRequest
    plural: updaterequests
    shortNames:
    - ur
    singular: updaterequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.policy
      name: Policy
      type: string
    - jsonPath: .metadata.labels.offshoot\.dev/record
      name: Record
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .spec.rule
      name: Rule
      priority: 1
      type: string
    - jsonPath: .spec.resource.kind
      name: Trigger-Kind
      priority: 1
      type: string
    - jsonPath: .spec.resource.namespace
      name: Trigger-Namespace
      priority: 1
      type: string
    - jsonPath: .spec.resource.name
      name: Trigger
      priority: 1
      type: string
    - jsonPath: .status.retryCount
      name: Retries
      priority: 1
      type: integer
    - jsonPath: .spec.requestType
      name: Type
      priority: 1
      type: string
    name: v2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: A record of work, or a request to look at a trigger again.
            properties:
              context:
                description: The admission request, or the deleted object, that caused the work.
                x-kubernetes-preserve-unknown-fields: true
              deleteDownstream:
                type: boolean
              policy:
                description: The policy's name, or `namespace/name` for a namespaced one.
                type: string
              requestType:
                description: "`generate`, `mutate`, `cel-generate` or `cel-mutate`."
                type: string
              resource:
                description: The trigger.
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                type: object
              rule:
                type: string
              ruleContext:
                description: One entry for each rule and trigger.
                items:
                  properties:
                    cacheRestore:
                      type: boolean
                    deleteDownstream:
                      type: boolean
                    rule:
                      type: string
                    synchronize:
                      type: boolean
                    trigger:
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        uid:
                          type: string
                      type: object
                  type: object
                type: array
              synchronize:
                type: boolean
            required:
            - policy
            type: object
          status:
            properties:
              generatedResources:
                items:
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    uid:
                      type: string
                  type: object
                type: array
              message:
                description: The progress of a roll-out, or the cause of a failure.
                type: string
              retryCount:
                format: int64
                type: integer
              state:
                description: "`Pending`, `Failed` or `Completed`."
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
