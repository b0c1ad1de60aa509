# Generated from src/api. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: globalcontextentries.kyverno.io
spec:
  group: kyverno.io
  names:
    categories:
    - kyverno
    kind: GlobalContextEntry
    plural: globalcontextentries
    shortNames:
    - gctxentry
    singular: globalcontextentry
  scope: Cluster
  versions:
  - name: v2
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: "Data that cluster policies share: exactly one of `kubernetesResource` and `apiCall`."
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
                  refreshInterval:
                    description: Such as `30s`. The default is `10m`.
                    type: string
                  retryLimit:
                    description: "Has no effect: a failed call is retried for as long as a rule needs it."
                    format: int64
                    type: integer
                  service:
                    description: >-
                      The `url`, `headers` and `caBundle` of a service to call instead of the API
                      server.
                    x-kubernetes-preserve-unknown-fields: true
                  urlPath:
                    description: A path on the API server.
                    type: string
                type: object
              kubernetesResource:
                description: A list of objects, kept current by a watch.
                properties:
                  group:
                    type: string
                  namespace:
                    description: Empty means all.
                    type: string
                  resource:
                    description: The plural, such as `deployments`.
                    type: string
                  version:
                    type: string
                required:
                - version
                - resource
                type: object
              projections:
                description: Named parts of the data, read as `entry.projection`.
                items:
                  properties:
                    jmesPath:
                      type: string
                    name:
                      type: string
                  required:
                  - name
                  - jmesPath
                  type: object
                type: array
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
            description: "Data that cluster policies share: exactly one of `kubernetesResource` and `apiCall`."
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
                  refreshInterval:
                    description: Such as `30s`. The default is `10m`.
                    type: string
                  retryLimit:
                    description: "Has no effect: a failed call is retried for as long as a rule needs it."
                    format: int64
                    type: integer
                  service:
                    description: >-
                      The `url`, `headers` and `caBundle` of a service to call instead of the API
                      server.
                    x-kubernetes-preserve-unknown-fields: true
                  urlPath:
                    description: A path on the API server.
                    type: string
                type: object
              kubernetesResource:
                description: A list of objects, kept current by a watch.
                properties:
                  group:
                    type: string
                  namespace:
                    description: Empty means all.
                    type: string
                  resource:
                    description: The plural, such as `deployments`.
                    type: string
                  version:
                    type: string
                required:
                - version
                - resource
                type: object
              projections:
                description: Named parts of the data, read as `entry.projection`.
                items:
                  properties:
                    jmesPath:
                      type: string
                    name:
                      type: string
                  required:
                  - name
                  - jmesPath
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
  - name: v2alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            description: "Data that cluster policies share: exactly one of `kubernetesResource` and `apiCall`."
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
                  refreshInterval:
                    description: Such as `30s`. The default is `10m`.
                    type: string
                  retryLimit:
                    description: "Has no effect: a failed call is retried for as long as a rule needs it."
                    format: int64
                    type: integer
                  service:
                    description: >-
                      The `url`, `headers` and `caBundle` of a service to call instead of the API
                      server.
                    x-kubernetes-preserve-unknown-fields: true
                  urlPath:
                    description: A path on the API server.
                    type: string
                type: object
              kubernetesResource:
                description: A list of objects, kept current by a watch.
                properties:
                  group:
                    type: string
                  namespace:
                    description: Empty means all.
                    type: string
                  resource:
                    description: The plural, such as `deployments`.
                    type: string
                  version:
                    type: string
                required:
                - version
                - resource
                type: object
              projections:
                description: Named parts of the data, read as `entry.projection`.
                items:
                  properties:
                    jmesPath:
                      type: string
                    name:
                      type: string
                  required:
                  - name
                  - jmesPath
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: false
