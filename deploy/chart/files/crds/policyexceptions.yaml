# Generated from src/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: policyexceptions.kyverno.io
spec:
  group: kyverno.io
  names:
    categories:
    - kyverno
    kind: PolicyException
    plural: policyexceptions
    shortNames:
    - polex
    singular: policyexception
  scope: Namespaced
  versions:
  - name: v2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: Triggers that some rules leave alone.
            properties:
              background:
                type: boolean
              conditions:
                x-kubernetes-preserve-unknown-fields: true
              exceptions:
                items:
                  properties:
                    policyName:
                      description: A ClusterPolicy's name, or `namespace/name` for a Policy.
                      type: string
                    ruleNames:
                      description: May use `*` and `?`.
                      items:
                        type: string
                      type: array
                  required:
                  - policyName
                  - ruleNames
                  type: object
                type: array
              match:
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
              podSecurity:
                x-kubernetes-preserve-unknown-fields: true
            required:
            - exceptions
            - match
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
  - name: v2beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: Triggers that some rules leave alone.
            properties:
              background:
                type: boolean
              conditions:
                x-kubernetes-preserve-unknown-fields: true
              exceptions:
                items:
                  properties:
                    policyName:
                      description: A ClusterPolicy's name, or `namespace/name` for a Policy.
                      type: string
                    ruleNames:
                      description: May use `*` and `?`.
                      items:
                        type: string
                      type: array
                  required:
                  - policyName
                  - ruleNames
                  type: object
                type: array
              match:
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
              podSecurity:
                x-kubernetes-preserve-unknown-fields: true
            required:
            - exceptions
            - match
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
