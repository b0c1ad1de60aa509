# Generated from src/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: generatingpolicies.policies.kyverno.io
spec:
  group: policies.kyverno.io
  names:
    categories:
    - kyverno
    kind: GeneratingPolicy
    plural: generatingpolicies
    shortNames:
    - gpol
    singular: generatingpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditionStatus.ready
      name: Ready
      type: boolean
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.counts.wanted
      name: Wanted
      type: integer
    - jsonPath: .status.counts.inSync
      name: In-Sync
      type: integer
    - jsonPath: .status.counts.failing
      name: Failing
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditionStatus.message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: What to generate for each trigger.
            properties:
              auditAnnotations:
                x-kubernetes-preserve-unknown-fields: true
              evaluation:
                properties:
                  admission:
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  background:
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  generateExisting:
                    description: Also serve triggers that are older than the policy.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  mode:
                    type: string
                  mutateExisting:
                    description: A MutatingPolicy does nothing here without it.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  orphanDownstreamOnPolicyDelete:
                    description: >-
                      Whether downstreams stay when the policy is deleted. Unset, clones stay and the
                      rest go.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  skipBackgroundRequests:
                    description: With false, the controller's own writes trigger the policy too.
                    type: boolean
                  synchronize:
                    description: >-
                      Keep what is generated in step with the policy, its trigger and its source, and
                      undo edits to it.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  useServerSideApply:
                    description: Lets an ApplyConfiguration set atomic fields.
                    type: boolean
                type: object
              generate:
                items:
                  description: Exactly one of `expression` and `template`.
                  properties:
                    expression:
                      description: Calls `generator.Apply`.
                      type: string
                    template:
                      properties:
                        interpolate:
                          description: With `cel`, each `(( expression ))` is evaluated. The default is `none`.
                          enum:
                          - none
                          - cel
                          type: string
                        value:
                          description: One object in each document.
                          type: string
                      required:
                      - value
                      type: object
                  type: object
                type: array
              matchConditions:
                description: All must hold for a trigger.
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
              matchConstraints:
                description: The objects that trigger the policy.
                properties:
                  excludeResourceRules:
                    items:
                      properties:
                        apiGroups:
                          items:
                            type: string
                          type: array
                        apiVersions:
                          items:
                            type: string
                          type: array
                        operations:
                          description: "`CREATE`, `UPDATE`, `DELETE`, `CONNECT` or `*`."
                          items:
                            type: string
                          type: array
                        resourceNames:
                          items:
                            type: string
                          type: array
                        resources:
                          description: Plurals, perhaps with a subresource.
                          items:
                            type: string
                          type: array
                        scope:
                          description: "`Cluster`, `Namespaced` or `*`."
                          type: string
                      type: object
                    type: array
                  matchPolicy:
                    type: string
                  namespaceSelector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  objectSelector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  resourceRules:
                    items:
                      properties:
                        apiGroups:
                          items:
                            type: string
                          type: array
                        apiVersions:
                          items:
                            type: string
                          type: array
                        operations:
                          description: "`CREATE`, `UPDATE`, `DELETE`, `CONNECT` or `*`."
                          items:
                            type: string
                          type: array
                        resourceNames:
                          items:
                            type: string
                          type: array
                        resources:
                          description: Plurals, perhaps with a subresource.
                          items:
                            type: string
                          type: array
                        scope:
                          description: "`Cluster`, `Namespaced` or `*`."
                          type: string
                      type: object
                    type: array
                type: object
              useServerSideApply:
                description: Write with server-side apply, so that fields added by others stay.
                type: boolean
              variables:
                description: Each is evaluated when first read, and may use earlier ones.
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
              webhookConfiguration:
                x-kubernetes-preserve-unknown-fields: true
            type: object
          status:
            default:
              observedGeneration: -1
            properties:
              causes:
                description: The most frequent causes of failure.
                items:
                  description: Failures whose messages differ only in names and numbers.
                  properties:
                    count:
                      format: int64
                      type: integer
                    message:
                      type: string
                    trigger:
                      description: The trigger of the one whose message is given.
                      type: string
                  type: object
                type: array
              conditionStatus:
                properties:
                  conditions:
                    items:
                      properties:
                        lastTransitionTime:
                          format: date-time
                          type: string
                        message:
                          type: string
                        observedGeneration:
                          format: int64
                          type: integer
                        reason:
                          type: string
                        status:
                          type: string
                        type:
                          type: string
                      required:
                      - lastTransitionTime
                      - message
                      - reason
                      - status
                      - type
                      type: object
                    type: array
                  message:
                    description: What is failing, and why.
                    type: string
                  ready:
                    description: The policy is valid and its watches are synced.
                    type: boolean
                type: object
              conditions:
                description: "`Ready`, whose message says what is failing and why. `Reconciling` or `Stalled` follows it while true."
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              counts:
                properties:
                  failing:
                    description: The items that fail. An item is one rule with one trigger.
                    format: int64
                    type: integer
                  inSync:
                    description: Those of them that are as the rules want them.
                    format: int64
                    type: integer
                  pending:
                    description: >-
                      The writes, patches and braked deletions that are still to be made, refused
                      ones included.
                    format: int64
                    type: integer
                  wanted:
                    description: The downstreams that the rules keep, or have yet to make.
                    format: int64
                    type: integer
                type: object
              observedGeneration:
                description: The generation that the rest is about.
                format: int64
                type: integer
              remarks:
                description: Why it is not ready, and what else its author should know.
                items:
                  type: string
                type: array
              rollout:
                description: Only for a policy that is rolled out in waves.
                properties:
                  history:
                    description: The last revisions, oldest first.
                    items:
                      description: Ledgers store it too.
                      properties:
                        began:
                          type: string
                        cause:
                          type: string
                        revision:
                          format: int64
                          type: integer
                        state:
                          type: string
                      type: object
                    type: array
                  message:
                    type: string
                  previousRevision:
                    description: The last revision that reached every namespace. The others are kept at it.
                    format: int64
                    type: integer
                  revision:
                    description: >-
                      The latest revision. Each edit of the policy, and each change to a source or
                      lookup, makes one.
                    format: int64
                    type: integer
                  state:
                    description: "`Progressing`, `Paused`, `Halted`, `Undone`, `Aborted` or `Complete`."
                    type: string
                  wave:
                    description: The wave that it has come to, counted from 1.
                    format: int64
                    type: integer
                  waves:
                    format: int64
                    type: integer
                type: object
              state:
                description: >-
                  The gravest of `NotReady`, `Suspended`, `Braked`, `Stalled`, `Failing`,
                  `Reconciling` and `Ready`.
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditionStatus.ready
      name: Ready
      type: boolean
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.counts.wanted
      name: Wanted
      type: integer
    - jsonPath: .status.counts.inSync
      name: In-Sync
      type: integer
    - jsonPath: .status.counts.failing
      name: Failing
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditionStatus.message
      name: Message
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: What to generate for each trigger.
            properties:
              auditAnnotations:
                x-kubernetes-preserve-unknown-fields: true
              evaluation:
                properties:
                  admission:
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  background:
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  generateExisting:
                    description: Also serve triggers that are older than the policy.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  mode:
                    type: string
                  mutateExisting:
                    description: A MutatingPolicy does nothing here without it.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  orphanDownstreamOnPolicyDelete:
                    description: >-
                      Whether downstreams stay when the policy is deleted. Unset, clones stay and the
                      rest go.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  skipBackgroundRequests:
                    description: With false, the controller's own writes trigger the policy too.
                    type: boolean
                  synchronize:
                    description: >-
                      Keep what is generated in step with the policy, its trigger and its source, and
                      undo edits to it.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  useServerSideApply:
                    description: Lets an ApplyConfiguration set atomic fields.
                    type: boolean
                type: object
              generate:
                items:
                  description: Exactly one of `expression` and `template`.
                  properties:
                    expression:
                      description: Calls `generator.Apply`.
                      type: string
                    template:
                      properties:
                        interpolate:
                          description: With `cel`, each `(( expression ))` is evaluated. The default is `none`.
                          enum:
                          - none
                          - cel
                          type: string
                        value:
                          description: One object in each document.
                          type: string
                      required:
                      - value
                      type: object
                  type: object
                type: array
              matchConditions:
                description: All must hold for a trigger.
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
              matchConstraints:
                description: The objects that trigger the policy.
                properties:
                  excludeResourceRules:
                    items:
                      properties:
                        apiGroups:
                          items:
                            type: string
                          type: array
                        apiVersions:
                          items:
                            type: string
                          type: array
                        operations:
                          description: "`CREATE`, `UPDATE`, `DELETE`, `CONNECT` or `*`."
                          items:
                            type: string
                          type: array
                        resourceNames:
                          items:
                            type: string
                          type: array
                        resources:
                          description: Plurals, perhaps with a subresource.
                          items:
                            type: string
                          type: array
                        scope:
                          description: "`Cluster`, `Namespaced` or `*`."
                          type: string
                      type: object
                    type: array
                  matchPolicy:
                    type: string
                  namespaceSelector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  objectSelector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  resourceRules:
                    items:
                      properties:
                        apiGroups:
                          items:
                            type: string
                          type: array
                        apiVersions:
                          items:
                            type: string
                          type: array
                        operations:
                          description: "`CREATE`, `UPDATE`, `DELETE`, `CONNECT` or `*`."
                          items:
                            type: string
                          type: array
                        resourceNames:
                          items:
                            type: string
                          type: array
                        resources:
                          description: Plurals, perhaps with a subresource.
                          items:
                            type: string
                          type: array
                        scope:
                          description: "`Cluster`, `Namespaced` or `*`."
                          type: string
                      type: object
                    type: array
                type: object
              useServerSideApply:
                description: Write with server-side apply, so that fields added by others stay.
                type: boolean
              variables:
                description: Each is evaluated when first read, and may use earlier ones.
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
              webhookConfiguration:
                x-kubernetes-preserve-unknown-fields: true
            type: object
          status:
            default:
              observedGeneration: -1
            properties:
              causes:
                description: The most frequent causes of failure.
                items:
                  description: Failures whose messages differ only in names and numbers.
                  properties:
                    count:
                      format: int64
                      type: integer
                    message:
                      type: string
                    trigger:
                      description: The trigger of the one whose message is given.
                      type: string
                  type: object
                type: array
              conditionStatus:
                properties:
                  conditions:
                    items:
                      properties:
                        lastTransitionTime:
                          format: date-time
                          type: string
                        message:
                          type: string
                        observedGeneration:
                          format: int64
                          type: integer
                        reason:
                          type: string
                        status:
                          type: string
                        type:
                          type: string
                      required:
                      - lastTransitionTime
                      - message
                      - reason
                      - status
                      - type
                      type: object
                    type: array
                  message:
                    description: What is failing, and why.
                    type: string
                  ready:
                    description: The policy is valid and its watches are synced.
                    type: boolean
                type: object
              conditions:
                description: "`Ready`, whose message says what is failing and why. `Reconciling` or `Stalled` follows it while true."
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              counts:
                properties:
                  failing:
                    description: The items that fail. An item is one rule with one trigger.
                    format: int64
                    type: integer
                  inSync:
                    description: Those of them that are as the rules want them.
                    format: int64
                    type: integer
                  pending:
                    description: >-
                      The writes, patches and braked deletions that are still to be made, refused
                      ones included.
                    format: int64
                    type: integer
                  wanted:
                    description: The downstreams that the rules keep, or have yet to make.
                    format: int64
                    type: integer
                type: object
              observedGeneration:
                description: The generation that the rest is about.
                format: int64
                type: integer
              remarks:
                description: Why it is not ready, and what else its author should know.
                items:
                  type: string
                type: array
              rollout:
                description: Only for a policy that is rolled out in waves.
                properties:
                  history:
                    description: The last revisions, oldest first.
                    items:
                      description: Ledgers store it too.
                      properties:
                        began:
                          type: string
                        cause:
                          type: string
                        revision:
                          format: int64
                          type: integer
                        state:
                          type: string
                      type: object
                    type: array
                  message:
                    type: string
                  previousRevision:
                    description: The last revision that reached every namespace. The others are kept at it.
                    format: int64
                    type: integer
                  revision:
                    description: >-
                      The latest revision. Each edit of the policy, and each change to a source or
                      lookup, makes one.
                    format: int64
                    type: integer
                  state:
                    description: "`Progressing`, `Paused`, `Halted`, `Undone`, `Aborted` or `Complete`."
                    type: string
                  wave:
                    description: The wave that it has come to, counted from 1.
                    format: int64
                    type: integer
                  waves:
                    format: int64
                    type: integer
                type: object
              state:
                description: >-
                  The gravest of `NotReady`, `Suspended`, `Braked`, `Stalled`, `Failing`,
                  `Reconciling` and `Ready`.
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditionStatus.ready
      name: Ready
      type: boolean
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.counts.wanted
      name: Wanted
      type: integer
    - jsonPath: .status.counts.inSync
      name: In-Sync
      type: integer
    - jsonPath: .status.counts.failing
      name: Failing
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditionStatus.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: What to generate for each trigger.
            properties:
              auditAnnotations:
                x-kubernetes-preserve-unknown-fields: true
              evaluation:
                properties:
                  admission:
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  background:
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  generateExisting:
                    description: Also serve triggers that are older than the policy.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  mode:
                    type: string
                  mutateExisting:
                    description: A MutatingPolicy does nothing here without it.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  orphanDownstreamOnPolicyDelete:
                    description: >-
                      Whether downstreams stay when the policy is deleted. Unset, clones stay and the
                      rest go.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  skipBackgroundRequests:
                    description: With false, the controller's own writes trigger the policy too.
                    type: boolean
                  synchronize:
                    description: >-
                      Keep what is generated in step with the policy, its trigger and its source, and
                      undo edits to it.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  useServerSideApply:
                    description: Lets an ApplyConfiguration set atomic fields.
                    type: boolean
                type: object
              generate:
                items:
                  description: Exactly one of `expression` and `template`.
                  properties:
                    expression:
                      description: Calls `generator.Apply`.
                      type: string
                    template:
                      properties:
                        interpolate:
                          description: With `cel`, each `(( expression ))` is evaluated. The default is `none`.
                          enum:
                          - none
                          - cel
                          type: string
                        value:
                          description: One object in each document.
                          type: string
                      required:
                      - value
                      type: object
                  type: object
                type: array
              matchConditions:
                description: All must hold for a trigger.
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
              matchConstraints:
                description: The objects that trigger the policy.
                properties:
                  excludeResourceRules:
                    items:
                      properties:
                        apiGroups:
                          items:
                            type: string
                          type: array
                        apiVersions:
                          items:
                            type: string
                          type: array
                        operations:
                          description: "`CREATE`, `UPDATE`, `DELETE`, `CONNECT` or `*`."
                          items:
                            type: string
                          type: array
                        resourceNames:
                          items:
                            type: string
                          type: array
                        resources:
                          description: Plurals, perhaps with a subresource.
                          items:
                            type: string
                          type: array
                        scope:
                          description: "`Cluster`, `Namespaced` or `*`."
                          type: string
                      type: object
                    type: array
                  matchPolicy:
                    type: string
                  namespaceSelector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  objectSelector:
                    properties:
                      matchExpressions:
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  resourceRules:
                    items:
                      properties:
                        apiGroups:
                          items:
                            type: string
                          type: array
                        apiVersions:
                          items:
                            type: string
                          type: array
                        operations:
                          description: "`CREATE`, `UPDATE`, `DELETE`, `CONNECT` or `*`."
                          items:
                            type: string
                          type: array
                        resourceNames:
                          items:
                            type: string
                          type: array
                        resources:
                          description: Plurals, perhaps with a subresource.
                          items:
                            type: string
                          type: array
                        scope:
                          description: "`Cluster`, `Namespaced` or `*`."
                          type: string
                      type: object
                    type: array
                type: object
              useServerSideApply:
                description: Write with server-side apply, so that fields added by others stay.
                type: boolean
              variables:
                description: Each is evaluated when first read, and may use earlier ones.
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
              webhookConfiguration:
                x-kubernetes-preserve-unknown-fields: true
            type: object
          status:
            default:
              observedGeneration: -1
            properties:
              causes:
                description: The most frequent causes of failure.
                items:
                  description: Failures whose messages differ only in names and numbers.
                  properties:
                    count:
                      format: int64
                      type: integer
                    message:
                      type: string
                    trigger:
                      description: The trigger of the one whose message is given.
                      type: string
                  type: object
                type: array
              conditionStatus:
                properties:
                  conditions:
                    items:
                      properties:
                        lastTransitionTime:
                          format: date-time
                          type: string
                        message:
                          type: string
                        observedGeneration:
                          format: int64
                          type: integer
                        reason:
                          type: string
                        status:
                          type: string
                        type:
                          type: string
                      required:
                      - lastTransitionTime
                      - message
                      - reason
                      - status
                      - type
                      type: object
                    type: array
                  message:
                    description: What is failing, and why.
                    type: string
                  ready:
                    description: The policy is valid and its watches are synced.
                    type: boolean
                type: object
              conditions:
                description: "`Ready`, whose message says what is failing and why. `Reconciling` or `Stalled` follows it while true."
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              counts:
                properties:
                  failing:
                    description: The items that fail. An item is one rule with one trigger.
                    format: int64
                    type: integer
                  inSync:
                    description: Those of them that are as the rules want them.
                    format: int64
                    type: integer
                  pending:
                    description: >-
                      The writes, patches and braked deletions that are still to be made, refused
                      ones included.
                    format: int64
                    type: integer
                  wanted:
                    description: The downstreams that the rules keep, or have yet to make.
                    format: int64
                    type: integer
                type: object
              observedGeneration:
                description: The generation that the rest is about.
                format: int64
                type: integer
              remarks:
                description: Why it is not ready, and what else its author should know.
                items:
                  type: string
                type: array
              rollout:
                description: Only for a policy that is rolled out in waves.
                properties:
                  history:
                    description: The last revisions, oldest first.
                    items:
                      description: Ledgers store it too.
                      properties:
                        began:
                          type: string
                        cause:
                          type: string
                        revision:
                          format: int64
                          type: integer
                        state:
                          type: string
                      type: object
                    type: array
                  message:
                    type: string
                  previousRevision:
                    description: The last revision that reached every namespace. The others are kept at it.
                    format: int64
                    type: integer
                  revision:
                    description: >-
                      The latest revision. Each edit of the policy, and each change to a source or
                      lookup, makes one.
                    format: int64
                    type: integer
                  state:
                    description: "`Progressing`, `Paused`, `Halted`, `Undone`, `Aborted` or `Complete`."
                    type: string
                  wave:
                    description: The wave that it has come to, counted from 1.
                    format: int64
                    type: integer
                  waves:
                    format: int64
                    type: integer
                type: object
              state:
                description: >-
                  The gravest of `NotReady`, `Suspended`, `Braked`, `Stalled`, `Failing`,
                  `Reconciling` and `Ready`.
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: false
    subresources:
      status: {}
