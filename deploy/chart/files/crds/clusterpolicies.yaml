# Generated from src/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterpolicies.kyverno.io
spec:
  group: kyverno.io
  names:
    categories:
    - kyverno
    kind: ClusterPolicy
    plural: clusterpolicies
    shortNames:
    - cpol
    singular: clusterpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type == "Ready")].status
      name: Ready
      type: string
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
    - jsonPath: .status.rulecount.generate
      name: Generate
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type == "Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: What the policy does.
            properties:
              admission:
                description: Must not be false in a policy that generates or has targets.
                type: boolean
              applyRules:
                description: >-
                  With `One`, only the first generate rule, and the first mutate rule, that
                  applies to a trigger runs. The default is `All`.
                enum:
                - All
                - One
                type: string
              background:
                type: boolean
              emitWarning:
                type: boolean
              failurePolicy:
                type: string
              generateExisting:
                description: The default for each rule's `generate.generateExisting`.
                type: boolean
              generateExistingOnPolicyUpdate:
                description: An old spelling of `generateExisting`.
                type: boolean
              mutateExistingOnPolicyUpdate:
                description: The default for each rule's `mutate.mutateExistingOnPolicyUpdate`.
                type: boolean
              rules:
                items:
                  properties:
                    celPreconditions:
                      x-kubernetes-preserve-unknown-fields: true
                    context:
                      description: Variables for the rule's expressions.
                      items:
                        description: A name, and exactly one source for its value.
                        properties:
                          apiCall:
                            properties:
                              data:
                                description: The body of a POST, as a list of `key` and `value`.
                                x-kubernetes-preserve-unknown-fields: true
                              default:
                                description: The value when the object is not found, or the service fails.
                                x-kubernetes-preserve-unknown-fields: true
                              jmesPath:
                                type: string
                              method:
                                description: "`GET` or `POST`."
                                type: string
                              service:
                                description: >-
                                  The `url`, `headers` and `caBundle` of a service to call instead of the API
                                  server.
                                x-kubernetes-preserve-unknown-fields: true
                              urlPath:
                                description: A path on the API server.
                                type: string
                            type: object
                          configMap:
                            properties:
                              name:
                                type: string
                              namespace:
                                type: string
                            type: object
                          globalReference:
                            x-kubernetes-preserve-unknown-fields: true
                          imageRegistry:
                            x-kubernetes-preserve-unknown-fields: true
                          name:
                            type: string
                          variable:
                            properties:
                              default:
                                x-kubernetes-preserve-unknown-fields: true
                              jmesPath:
                                description: Runs on `value` if there is one, else on the context.
                                type: string
                              value:
                                x-kubernetes-preserve-unknown-fields: true
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                    exclude:
                      description: Objects that do not, although they match.
                      properties:
                        all:
                          description: All of these filters must hold.
                          items:
                            properties:
                              clusterRoles:
                                items:
                                  type: string
                                type: array
                              resources:
                                description: Every field that is present must hold. Text may use `*` and `?`.
                                properties:
                                  annotations:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  kinds:
                                    description: "`Kind`, `version/Kind` or `group/version/Kind`."
                                    items:
                                      type: string
                                    type: array
                                  name:
                                    type: string
                                  names:
                                    items:
                                      type: string
                                    type: array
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
                                  namespaces:
                                    description: For a Namespace, its own name.
                                    items:
                                      type: string
                                    type: array
                                  operations:
                                    items:
                                      enum:
                                      - CREATE
                                      - UPDATE
                                      - DELETE
                                      - CONNECT
                                      type: string
                                    type: array
                                  selector:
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
                                type: object
                              roles:
                                items:
                                  type: string
                                type: array
                              subjects:
                                description: The requester, which only an admission request shows.
                                items:
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                            type: object
                          type: array
                        any:
                          description: One of these filters must hold.
                          items:
                            properties:
                              clusterRoles:
                                items:
                                  type: string
                                type: array
                              resources:
                                description: Every field that is present must hold. Text may use `*` and `?`.
                                properties:
                                  annotations:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  kinds:
                                    description: "`Kind`, `version/Kind` or `group/version/Kind`."
                                    items:
                                      type: string
                                    type: array
                                  name:
                                    type: string
                                  names:
                                    items:
                                      type: string
                                    type: array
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
                                  namespaces:
                                    description: For a Namespace, its own name.
                                    items:
                                      type: string
                                    type: array
                                  operations:
                                    items:
                                      enum:
                                      - CREATE
                                      - UPDATE
                                      - DELETE
                                      - CONNECT
                                      type: string
                                    type: array
                                  selector:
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
                                type: object
                              roles:
                                items:
                                  type: string
                                type: array
                              subjects:
                                description: The requester, which only an admission request shows.
                                items:
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                            type: object
                          type: array
                        clusterRoles:
                          items:
                            type: string
                          type: array
                        resources:
                          description: Every field that is present must hold. Text may use `*` and `?`.
                          properties:
                            annotations:
                              additionalProperties:
                                type: string
                              type: object
                            kinds:
                              description: "`Kind`, `version/Kind` or `group/version/Kind`."
                              items:
                                type: string
                              type: array
                            name:
                              type: string
                            names:
                              items:
                                type: string
                              type: array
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
                            namespaces:
                              description: For a Namespace, its own name.
                              items:
                                type: string
                              type: array
                            operations:
                              items:
                                enum:
                                - CREATE
                                - UPDATE
                                - DELETE
                                - CONNECT
                                type: string
                              type: array
                            selector:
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
                          type: object
                        roles:
                          items:
                            type: string
                          type: array
                        subjects:
                          description: The requester, which only an admission request shows.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                    generate:
                      description: "What to generate for each trigger: one of `data`, `clone`, `cloneList` and `foreach`."
                      properties:
                        apiVersion:
                          type: string
                        clone:
                          description: An object of the same kind to copy.
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          type: object
                        cloneList:
                          description: Objects to copy under their own names.
                          properties:
                            kinds:
                              description: Such as `v1/Secret`.
                              items:
                                type: string
                              type: array
                            namespace:
                              type: string
                            selector:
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
                          type: object
                        data:
                          description: The body of the object.
                          x-kubernetes-preserve-unknown-fields: true
                        foreach:
                          items:
                            properties:
                              apiVersion:
                                type: string
                              clone:
                                description: An object of the same kind to copy.
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                type: object
                              cloneList:
                                description: Objects to copy under their own names.
                                properties:
                                  kinds:
                                    description: Such as `v1/Secret`.
                                    items:
                                      type: string
                                    type: array
                                  namespace:
                                    type: string
                                  selector:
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
                                type: object
                              context:
                                items:
                                  description: A name, and exactly one source for its value.
                                  properties:
                                    apiCall:
                                      properties:
                                        data:
                                          description: The body of a POST, as a list of `key` and `value`.
                                          x-kubernetes-preserve-unknown-fields: true
                                        default:
                                          description: The value when the object is not found, or the service fails.
                                          x-kubernetes-preserve-unknown-fields: true
                                        jmesPath:
                                          type: string
                                        method:
                                          description: "`GET` or `POST`."
                                          type: string
                                        service:
                                          description: >-
                                            The `url`, `headers` and `caBundle` of a service to call instead of the API
                                            server.
                                          x-kubernetes-preserve-unknown-fields: true
                                        urlPath:
                                          description: A path on the API server.
                                          type: string
                                      type: object
                                    configMap:
                                      properties:
                                        name:
                                          type: string
                                        namespace:
                                          type: string
                                      type: object
                                    globalReference:
                                      x-kubernetes-preserve-unknown-fields: true
                                    imageRegistry:
                                      x-kubernetes-preserve-unknown-fields: true
                                    name:
                                      type: string
                                    variable:
                                      properties:
                                        default:
                                          x-kubernetes-preserve-unknown-fields: true
                                        jmesPath:
                                          description: Runs on `value` if there is one, else on the context.
                                          type: string
                                        value:
                                          x-kubernetes-preserve-unknown-fields: true
                                      type: object
                                  required:
                                  - name
                                  type: object
                                type: array
                              data:
                                description: The body of the object.
                                x-kubernetes-preserve-unknown-fields: true
                              kind:
                                type: string
                              list:
                                description: A JMESPath expression, without braces. Each item is `element`.
                                type: string
                              name:
                                type: string
                              namespace:
                                type: string
                              preconditions:
                                x-kubernetes-preserve-unknown-fields: true
                              uid:
                                type: string
                            type: object
                          type: array
                        generateExisting:
                          description: Also serve triggers that are older than the rule.
                          type: boolean
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        orphanDownstreamOnPolicyDelete:
                          description: >-
                            Whether downstreams stay when the rule or policy is deleted. Unset, clones stay
                            and `data` goes.
                          type: boolean
                        synchronize:
                          description: >-
                            Keep what is generated in step with the rule, its trigger and its source, and
                            undo edits to it.
                          type: boolean
                        uid:
                          type: string
                      type: object
                    imageExtractors:
                      x-kubernetes-preserve-unknown-fields: true
                    match:
                      description: The objects that trigger the rule.
                      properties:
                        all:
                          description: All of these filters must hold.
                          items:
                            properties:
                              clusterRoles:
                                items:
                                  type: string
                                type: array
                              resources:
                                description: Every field that is present must hold. Text may use `*` and `?`.
                                properties:
                                  annotations:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  kinds:
                                    description: "`Kind`, `version/Kind` or `group/version/Kind`."
                                    items:
                                      type: string
                                    type: array
                                  name:
                                    type: string
                                  names:
                                    items:
                                      type: string
                                    type: array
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
                                  namespaces:
                                    description: For a Namespace, its own name.
                                    items:
                                      type: string
                                    type: array
                                  operations:
                                    items:
                                      enum:
                                      - CREATE
                                      - UPDATE
                                      - DELETE
                                      - CONNECT
                                      type: string
                                    type: array
                                  selector:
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
                                type: object
                              roles:
                                items:
                                  type: string
                                type: array
                              subjects:
                                description: The requester, which only an admission request shows.
                                items:
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                            type: object
                          type: array
                        any:
                          description: One of these filters must hold.
                          items:
                            properties:
                              clusterRoles:
                                items:
                                  type: string
                                type: array
                              resources:
                                description: Every field that is present must hold. Text may use `*` and `?`.
                                properties:
                                  annotations:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  kinds:
                                    description: "`Kind`, `version/Kind` or `group/version/Kind`."
                                    items:
                                      type: string
                                    type: array
                                  name:
                                    type: string
                                  names:
                                    items:
                                      type: string
                                    type: array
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
                                  namespaces:
                                    description: For a Namespace, its own name.
                                    items:
                                      type: string
                                    type: array
                                  operations:
                                    items:
                                      enum:
                                      - CREATE
                                      - UPDATE
                                      - DELETE
                                      - CONNECT
                                      type: string
                                    type: array
                                  selector:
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
                                type: object
                              roles:
                                items:
                                  type: string
                                type: array
                              subjects:
                                description: The requester, which only an admission request shows.
                                items:
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                            type: object
                          type: array
                        clusterRoles:
                          items:
                            type: string
                          type: array
                        resources:
                          description: Every field that is present must hold. Text may use `*` and `?`.
                          properties:
                            annotations:
                              additionalProperties:
                                type: string
                              type: object
                            kinds:
                              description: "`Kind`, `version/Kind` or `group/version/Kind`."
                              items:
                                type: string
                              type: array
                            name:
                              type: string
                            names:
                              items:
                                type: string
                              type: array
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
                            namespaces:
                              description: For a Namespace, its own name.
                              items:
                                type: string
                              type: array
                            operations:
                              items:
                                enum:
                                - CREATE
                                - UPDATE
                                - DELETE
                                - CONNECT
                                type: string
                              type: array
                            selector:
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
                          type: object
                        roles:
                          items:
                            type: string
                          type: array
                        subjects:
                          description: The requester, which only an admission request shows.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                    mutate:
                      description: With `targets`, patches those existing objects when a trigger changes.
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      description: Unique within the policy.
                      maxLength: 63
                      minLength: 1
                      type: string
                    preconditions:
                      description: Conditions under `any` and `all`, or a list that must all hold.
                      x-kubernetes-preserve-unknown-fields: true
                    reportProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    skipBackgroundRequests:
                      description: >-
                        With false, objects that the controller generated trigger the rule too. The
                        default is true.
                      type: boolean
                    validate:
                      x-kubernetes-preserve-unknown-fields: true
                    verifyImages:
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  - match
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: "two rules have the same name: rename or remove one"
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              schemaValidation:
                type: boolean
              useServerSideApply:
                description: Write with server-side apply, so that fields added by others stay.
                type: boolean
              validationFailureAction:
                type: string
              validationFailureActionOverrides:
                x-kubernetes-preserve-unknown-fields: true
              webhookConfiguration:
                x-kubernetes-preserve-unknown-fields: true
              webhookTimeoutSeconds:
                format: int32
                type: integer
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
              rulecount:
                properties:
                  generate:
                    format: int64
                    type: integer
                  mutate:
                    format: int64
                    type: integer
                  validate:
                    format: int64
                    type: integer
                  verifyimages:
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
    - jsonPath: .status.conditions[?(@.type == "Ready")].status
      name: Ready
      type: string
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
    - jsonPath: .status.rulecount.generate
      name: Generate
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type == "Ready")].message
      name: Message
      priority: 1
      type: string
    name: v2beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: What the policy does.
            properties:
              admission:
                description: Must not be false in a policy that generates or has targets.
                type: boolean
              applyRules:
                description: >-
                  With `One`, only the first generate rule, and the first mutate rule, that
                  applies to a trigger runs. The default is `All`.
                enum:
                - All
                - One
                type: string
              background:
                type: boolean
              emitWarning:
                type: boolean
              failurePolicy:
                type: string
              generateExisting:
                description: The default for each rule's `generate.generateExisting`.
                type: boolean
              generateExistingOnPolicyUpdate:
                description: An old spelling of `generateExisting`.
                type: boolean
              mutateExistingOnPolicyUpdate:
                description: The default for each rule's `mutate.mutateExistingOnPolicyUpdate`.
                type: boolean
              rules:
                items:
                  properties:
                    celPreconditions:
                      x-kubernetes-preserve-unknown-fields: true
                    context:
                      description: Variables for the rule's expressions.
                      items:
                        description: A name, and exactly one source for its value.
                        properties:
                          apiCall:
                            properties:
                              data:
                                description: The body of a POST, as a list of `key` and `value`.
                                x-kubernetes-preserve-unknown-fields: true
                              default:
                                description: The value when the object is not found, or the service fails.
                                x-kubernetes-preserve-unknown-fields: true
                              jmesPath:
                                type: string
                              method:
                                description: "`GET` or `POST`."
                                type: string
                              service:
                                description: >-
                                  The `url`, `headers` and `caBundle` of a service to call instead of the API
                                  server.
                                x-kubernetes-preserve-unknown-fields: true
                              urlPath:
                                description: A path on the API server.
                                type: string
                            type: object
                          configMap:
                            properties:
                              name:
                                type: string
                              namespace:
                                type: string
                            type: object
                          globalReference:
                            x-kubernetes-preserve-unknown-fields: true
                          imageRegistry:
                            x-kubernetes-preserve-unknown-fields: true
                          name:
                            type: string
                          variable:
                            properties:
                              default:
                                x-kubernetes-preserve-unknown-fields: true
                              jmesPath:
                                description: Runs on `value` if there is one, else on the context.
                                type: string
                              value:
                                x-kubernetes-preserve-unknown-fields: true
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                    exclude:
                      description: Objects that do not, although they match.
                      properties:
                        all:
                          description: All of these filters must hold.
                          items:
                            properties:
                              clusterRoles:
                                items:
                                  type: string
                                type: array
                              resources:
                                description: Every field that is present must hold. Text may use `*` and `?`.
                                properties:
                                  annotations:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  kinds:
                                    description: "`Kind`, `version/Kind` or `group/version/Kind`."
                                    items:
                                      type: string
                                    type: array
                                  name:
                                    type: string
                                  names:
                                    items:
                                      type: string
                                    type: array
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
                                  namespaces:
                                    description: For a Namespace, its own name.
                                    items:
                                      type: string
                                    type: array
                                  operations:
                                    items:
                                      enum:
                                      - CREATE
                                      - UPDATE
                                      - DELETE
                                      - CONNECT
                                      type: string
                                    type: array
                                  selector:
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
                                type: object
                              roles:
                                items:
                                  type: string
                                type: array
                              subjects:
                                description: The requester, which only an admission request shows.
                                items:
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                            type: object
                          type: array
                        any:
                          description: One of these filters must hold.
                          items:
                            properties:
                              clusterRoles:
                                items:
                                  type: string
                                type: array
                              resources:
                                description: Every field that is present must hold. Text may use `*` and `?`.
                                properties:
                                  annotations:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  kinds:
                                    description: "`Kind`, `version/Kind` or `group/version/Kind`."
                                    items:
                                      type: string
                                    type: array
                                  name:
                                    type: string
                                  names:
                                    items:
                                      type: string
                                    type: array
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
                                  namespaces:
                                    description: For a Namespace, its own name.
                                    items:
                                      type: string
                                    type: array
                                  operations:
                                    items:
                                      enum:
                                      - CREATE
                                      - UPDATE
                                      - DELETE
                                      - CONNECT
                                      type: string
                                    type: array
                                  selector:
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
                                type: object
                              roles:
                                items:
                                  type: string
                                type: array
                              subjects:
                                description: The requester, which only an admission request shows.
                                items:
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                            type: object
                          type: array
                        clusterRoles:
                          items:
                            type: string
                          type: array
                        resources:
                          description: Every field that is present must hold. Text may use `*` and `?`.
                          properties:
                            annotations:
                              additionalProperties:
                                type: string
                              type: object
                            kinds:
                              description: "`Kind`, `version/Kind` or `group/version/Kind`."
                              items:
                                type: string
                              type: array
                            name:
                              type: string
                            names:
                              items:
                                type: string
                              type: array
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
                            namespaces:
                              description: For a Namespace, its own name.
                              items:
                                type: string
                              type: array
                            operations:
                              items:
                                enum:
                                - CREATE
                                - UPDATE
                                - DELETE
                                - CONNECT
                                type: string
                              type: array
                            selector:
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
                          type: object
                        roles:
                          items:
                            type: string
                          type: array
                        subjects:
                          description: The requester, which only an admission request shows.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                    generate:
                      description: "What to generate for each trigger: one of `data`, `clone`, `cloneList` and `foreach`."
                      properties:
                        apiVersion:
                          type: string
                        clone:
                          description: An object of the same kind to copy.
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                          type: object
                        cloneList:
                          description: Objects to copy under their own names.
                          properties:
                            kinds:
                              description: Such as `v1/Secret`.
                              items:
                                type: string
                              type: array
                            namespace:
                              type: string
                            selector:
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
                          type: object
                        data:
                          description: The body of the object.
                          x-kubernetes-preserve-unknown-fields: true
                        foreach:
                          items:
                            properties:
                              apiVersion:
                                type: string
                              clone:
                                description: An object of the same kind to copy.
                                properties:
                                  name:
                                    type: string
                                  namespace:
                                    type: string
                                type: object
                              cloneList:
                                description: Objects to copy under their own names.
                                properties:
                                  kinds:
                                    description: Such as `v1/Secret`.
                                    items:
                                      type: string
                                    type: array
                                  namespace:
                                    type: string
                                  selector:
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
                                type: object
                              context:
                                items:
                                  description: A name, and exactly one source for its value.
                                  properties:
                                    apiCall:
                                      properties:
                                        data:
                                          description: The body of a POST, as a list of `key` and `value`.
                                          x-kubernetes-preserve-unknown-fields: true
                                        default:
                                          description: The value when the object is not found, or the service fails.
                                          x-kubernetes-preserve-unknown-fields: true
                                        jmesPath:
                                          type: string
                                        method:
                                          description: "`GET` or `POST`."
                                          type: string
                                        service:
                                          description: >-
                                            The `url`, `headers` and `caBundle` of a service to call instead of the API
                                            server.
                                          x-kubernetes-preserve-unknown-fields: true
                                        urlPath:
                                          description: A path on the API server.
                                          type: string
                                      type: object
                                    configMap:
                                      properties:
                                        name:
                                          type: string
                                        namespace:
                                          type: string
                                      type: object
                                    globalReference:
                                      x-kubernetes-preserve-unknown-fields: true
                                    imageRegistry:
                                      x-kubernetes-preserve-unknown-fields: true
                                    name:
                                      type: string
                                    variable:
                                      properties:
                                        default:
                                          x-kubernetes-preserve-unknown-fields: true
                                        jmesPath:
                                          description: Runs on `value` if there is one, else on the context.
                                          type: string
                                        value:
                                          x-kubernetes-preserve-unknown-fields: true
                                      type: object
                                  required:
                                  - name
                                  type: object
                                type: array
                              data:
                                description: The body of the object.
                                x-kubernetes-preserve-unknown-fields: true
                              kind:
                                type: string
                              list:
                                description: A JMESPath expression, without braces. Each item is `element`.
                                type: string
                              name:
                                type: string
                              namespace:
                                type: string
                              preconditions:
                                x-kubernetes-preserve-unknown-fields: true
                              uid:
                                type: string
                            type: object
                          type: array
                        generateExisting:
                          description: Also serve triggers that are older than the rule.
                          type: boolean
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        orphanDownstreamOnPolicyDelete:
                          description: >-
                            Whether downstreams stay when the rule or policy is deleted. Unset, clones stay
                            and `data` goes.
                          type: boolean
                        synchronize:
                          description: >-
                            Keep what is generated in step with the rule, its trigger and its source, and
                            undo edits to it.
                          type: boolean
                        uid:
                          type: string
                      type: object
                    imageExtractors:
                      x-kubernetes-preserve-unknown-fields: true
                    match:
                      description: The objects that trigger the rule.
                      properties:
                        all:
                          description: All of these filters must hold.
                          items:
                            properties:
                              clusterRoles:
                                items:
                                  type: string
                                type: array
                              resources:
                                description: Every field that is present must hold. Text may use `*` and `?`.
                                properties:
                                  annotations:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  kinds:
                                    description: "`Kind`, `version/Kind` or `group/version/Kind`."
                                    items:
                                      type: string
                                    type: array
                                  name:
                                    type: string
                                  names:
                                    items:
                                      type: string
                                    type: array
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
                                  namespaces:
                                    description: For a Namespace, its own name.
                                    items:
                                      type: string
                                    type: array
                                  operations:
                                    items:
                                      enum:
                                      - CREATE
                                      - UPDATE
                                      - DELETE
                                      - CONNECT
                                      type: string
                                    type: array
                                  selector:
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
                                type: object
                              roles:
                                items:
                                  type: string
                                type: array
                              subjects:
                                description: The requester, which only an admission request shows.
                                items:
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                            type: object
                          type: array
                        any:
                          description: One of these filters must hold.
                          items:
                            properties:
                              clusterRoles:
                                items:
                                  type: string
                                type: array
                              resources:
                                description: Every field that is present must hold. Text may use `*` and `?`.
                                properties:
                                  annotations:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  kinds:
                                    description: "`Kind`, `version/Kind` or `group/version/Kind`."
                                    items:
                                      type: string
                                    type: array
                                  name:
                                    type: string
                                  names:
                                    items:
                                      type: string
                                    type: array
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
                                  namespaces:
                                    description: For a Namespace, its own name.
                                    items:
                                      type: string
                                    type: array
                                  operations:
                                    items:
                                      enum:
                                      - CREATE
                                      - UPDATE
                                      - DELETE
                                      - CONNECT
                                      type: string
                                    type: array
                                  selector:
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
                                type: object
                              roles:
                                items:
                                  type: string
                                type: array
                              subjects:
                                description: The requester, which only an admission request shows.
                                items:
                                  x-kubernetes-preserve-unknown-fields: true
                                type: array
                            type: object
                          type: array
                        clusterRoles:
                          items:
                            type: string
                          type: array
                        resources:
                          description: Every field that is present must hold. Text may use `*` and `?`.
                          properties:
                            annotations:
                              additionalProperties:
                                type: string
                              type: object
                            kinds:
                              description: "`Kind`, `version/Kind` or `group/version/Kind`."
                              items:
                                type: string
                              type: array
                            name:
                              type: string
                            names:
                              items:
                                type: string
                              type: array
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
                            namespaces:
                              description: For a Namespace, its own name.
                              items:
                                type: string
                              type: array
                            operations:
                              items:
                                enum:
                                - CREATE
                                - UPDATE
                                - DELETE
                                - CONNECT
                                type: string
                              type: array
                            selector:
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
                          type: object
                        roles:
                          items:
                            type: string
                          type: array
                        subjects:
                          description: The requester, which only an admission request shows.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                    mutate:
                      description: With `targets`, patches those existing objects when a trigger changes.
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      description: Unique within the policy.
                      maxLength: 63
                      minLength: 1
                      type: string
                    preconditions:
                      description: Conditions under `any` and `all`, or a list that must all hold.
                      x-kubernetes-preserve-unknown-fields: true
                    reportProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    skipBackgroundRequests:
                      description: >-
                        With false, objects that the controller generated trigger the rule too. The
                        default is true.
                      type: boolean
                    validate:
                      x-kubernetes-preserve-unknown-fields: true
                    verifyImages:
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  - match
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: "two rules have the same name: rename or remove one"
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              schemaValidation:
                type: boolean
              useServerSideApply:
                description: Write with server-side apply, so that fields added by others stay.
                type: boolean
              validationFailureAction:
                type: string
              validationFailureActionOverrides:
                x-kubernetes-preserve-unknown-fields: true
              webhookConfiguration:
                x-kubernetes-preserve-unknown-fields: true
              webhookTimeoutSeconds:
                format: int32
                type: integer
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
              rulecount:
                properties:
                  generate:
                    format: int64
                    type: integer
                  mutate:
                    format: int64
                    type: integer
                  validate:
                    format: int64
                    type: integer
                  verifyimages:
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
