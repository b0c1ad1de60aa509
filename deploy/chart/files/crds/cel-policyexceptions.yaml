# Generated from src/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: policyexceptions.policies.kyverno.io
spec:
  group: policies.kyverno.io
  names:
    categories:
    - kyverno
    kind: PolicyException
    plural: policyexceptions
    singular: policyexception
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: What some CEL policies leave alone, or allow.
            properties:
              allowedValues:
                description: With these the policy runs, and reads them as `exceptions.allowedValues`.
                items:
                  type: string
                type: array
              evaluationMode:
                type: string
              expiresAt:
                description: An RFC 3339 time after which it has no effect.
                type: string
              images:
                description: With these the policy runs, and reads them as `exceptions.allowedImages`.
                items:
                  type: string
                type: array
              matchConditions:
                description: Tested on a GeneratingPolicy's trigger, and on a MutatingPolicy's target.
                items:
                  properties:
                    expression:
                      type: string
                    name:
                      type: string
                  required:
                  - name
                  - expression
                  type: object
                type: array
              policyRefs:
                items:
                  properties:
                    kind:
                      type: string
                    name:
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              properties:
                x-kubernetes-preserve-unknown-fields: true
              reportResult:
                type: string
            required:
            - policyRefs
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
  - name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: What some CEL policies leave alone, or allow.
            properties:
              allowedValues:
                description: With these the policy runs, and reads them as `exceptions.allowedValues`.
                items:
                  type: string
                type: array
              evaluationMode:
                type: string
              expiresAt:
                description: An RFC 3339 time after which it has no effect.
                type: string
              images:
                description: With these the policy runs, and reads them as `exceptions.allowedImages`.
                items:
                  type: string
                type: array
              matchConditions:
                description: Tested on a GeneratingPolicy's trigger, and on a MutatingPolicy's target.
                items:
                  properties:
                    expression:
                      type: string
                    name:
                      type: string
                  required:
                  - name
                  - expression
                  type: object
                type: array
              policyRefs:
                items:
                  properties:
                    kind:
                      type: string
                    name:
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              properties:
                x-kubernetes-preserve-unknown-fields: true
              reportResult:
                type: string
            required:
            - policyRefs
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: What some CEL policies leave alone, or allow.
            properties:
              allowedValues:
                description: With these the policy runs, and reads them as `exceptions.allowedValues`.
                items:
                  type: string
                type: array
              evaluationMode:
                type: string
              expiresAt:
                description: An RFC 3339 time after which it has no effect.
                type: string
              images:
                description: With these the policy runs, and reads them as `exceptions.allowedImages`.
                items:
                  type: string
                type: array
              matchConditions:
                description: Tested on a GeneratingPolicy's trigger, and on a MutatingPolicy's target.
                items:
                  properties:
                    expression:
                      type: string
                    name:
                      type: string
                  required:
                  - name
                  - expression
                  type: object
                type: array
              policyRefs:
                items:
                  properties:
                    kind:
                      type: string
                    name:
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              properties:
                x-kubernetes-preserve-unknown-fields: true
              reportResult:
                type: string
            required:
            - policyRefs
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
