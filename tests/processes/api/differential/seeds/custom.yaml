definition:
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: gadgets.custom.UNIQUE.example}
  spec:
    group: custom.UNIQUE.example
    scope: Cluster
    names: {plural: gadgets, kind: Gadget}
    versions:
      - name: v1
        served: true
        storage: true
        subresources:
          status: {}
          scale: {specReplicasPath: .spec.free.count, statusReplicasPath: .status.count}
        schema:
          openAPIV3Schema:
            type: object
            properties:
              status:
                type: object
                properties:
                  phase: {type: string, enum: [a, b], default: a}
                  count: {x-kubernetes-int-or-string: true}
                  seen: {type: array, x-kubernetes-list-type: set, items: {type: integer, minimum: 0}}
              spec:
                type: object
                required: [size]
                x-kubernetes-validations:
                  - {rule: "self.size < 10", messageExpression: "'too large'", fieldPath: .size, reason: FieldValueForbidden}
                  - {rule: "self.size >= oldSelf.size"}
                properties:
                  size: {type: integer, format: int32, minimum: 0, maximum: 100, exclusiveMaximum: true}
                  ratio: {type: number, multipleOf: 0.5, default: 1.5}
                  level: {type: number, enum: [1, 2.5]}
                  note: {type: string, nullable: true, minLength: 1, maxLength: 3, default: a}
                  word: {type: string, pattern: "^[a-z]+$", x-kubernetes-validations: [{rule: self == oldSelf}]}
                  when: {type: string, format: date-time}
                  address: {type: string, format: ipv4}
                  port: {x-kubernetes-int-or-string: true}
                  tags: {type: object, maxProperties: 1, additionalProperties: {type: boolean}}
                  free: {x-kubernetes-preserve-unknown-fields: true}
                  inner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
                  large: {type: number, minimum: 0.00001, exclusiveMinimum: true, maximum: 2000000}
                  names: {type: object, minProperties: 1, additionalProperties: {type: string, maxLength: 1}}
                  both: {type: string, allOf: [{minLength: 1}, {pattern: "^[ab]$"}], not: {enum: [b]}}
                  some: {type: integer, anyOf: [{maximum: 1}, {multipleOf: 5}]}
                  ruled:
                    type: object
                    additionalProperties:
                      type: integer
                      x-kubernetes-validations:
                        - {rule: "self != 3", message: "must not be 3"}
                        - {rule: "self != 10", reason: FieldValueDuplicate}
                        - {rule: "self != 100", reason: FieldValueRequired}
                        - {rule: "10 / self > 0"}
                    x-kubernetes-validations: [{rule: "self['a'] >= 0"}]
                  either:
                    type: object
                    properties: {a: {type: string}, extra: {type: integer}}
                    oneOf: [{required: [a]}, {required: [extra]}]
                  parts:
                    type: array
                    minItems: 1
                    maxItems: 3
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys: [name]
                    items:
                      type: object
                      required: [name]
                      properties: {name: {type: string}, weight: {type: integer, default: 1}}
object:
  apiVersion: custom.UNIQUE.example/v1
  kind: Gadget
  metadata: {name: one}
  spec:
    size: 2
    ratio: 2.5
    level: 1
    note: b
    word: a
    when: "2020-01-01T00:00:00Z"
    address: 10.1.2.3
    port: 1
    tags: {a: true}
    free: {a: [1], count: 1}
    inner: {apiVersion: v1, kind: A, metadata: {name: a, labels: {a: b}}}
    large: 1
    names: {a: a}
    both: a
    some: 1
    ruled: {a: 1}
    either: {a: a}
    parts: [{name: a}, {name: b, weight: 2}]
  status: {phase: b, count: 1, seen: [1, 2]}
values: [null, true, 0, 1, 3, -1, 10, 100, 4294967296, 2500000.5, 0.5, 1.5, 0.3, "", a, b, A b, a/b/c, "2021-02-30T00:00:00Z", 10.1.2.4, [], [1], {}, {name: c}]
