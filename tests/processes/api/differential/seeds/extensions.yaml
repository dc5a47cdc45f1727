# Whatever here could bear on requests names only a group or user that does not exist.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: one}
  rules: [&rule {apiGroups: [UNIQUE.example], resources: [things], verbs: [get], resourceNames: [a]}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: UNIQUE}
  rules: [*rule, {nonResourceURLs: [/UNIQUE], verbs: [get]}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: one}
  roleRef: {kind: Role, name: UNIQUE}
  subjects: [{kind: User, name: UNIQUE}, {kind: ServiceAccount, name: a}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: UNIQUE}
  roleRef: {kind: ClusterRole, name: UNIQUE}
  subjects: [{kind: Group, name: UNIQUE}, {kind: ServiceAccount, namespace: UNIQUE, name: a}]
- apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: FlowSchema
  metadata: {name: UNIQUE}
  spec:
    priorityLevelConfiguration: {name: catch-all}
    distinguisherMethod: {type: ByUser}
    rules:
      - subjects: [{kind: User, user: {name: UNIQUE}}, {kind: ServiceAccount, serviceAccount: {namespace: UNIQUE, name: "*"}}]
        resourceRules: [{verbs: [get], apiGroups: [""], resources: [pods], namespaces: ["*"]}]
        nonResourceRules: [{verbs: ["*"], nonResourceURLs: [/a/*]}]
- apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: PriorityLevelConfiguration
  metadata: {name: UNIQUE}
  spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  metadata: {name: UNIQUE}
  webhooks:
    - name: a.UNIQUE.example
      clientConfig: {url: "https://127.0.0.1/a"}
      rules: &rules [{apiGroups: [UNIQUE.example], apiVersions: [v1], operations: [CREATE], resources: [things]}]
      sideEffects: None
      admissionReviewVersions: [v1]
      matchConditions: [{name: a, expression: "object.metadata.name == 'a'"}]
- apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata: {name: UNIQUE}
  webhooks:
    - name: a.UNIQUE.example
      clientConfig: {service: {namespace: UNIQUE, name: a, path: /a}}
      rules: *rules
      sideEffects: NoneOnDryRun
      admissionReviewVersions: [v1]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: UNIQUE}
  spec:
    paramKind: {apiVersion: v1, kind: ConfigMap}
    matchConstraints: {resourceRules: *rules}
    variables: [{name: a, expression: "1"}]
    validations: [{expression: "object.spec.size > variables.a", messageExpression: "'small'", reason: Invalid}]
    auditAnnotations: [{key: a, valueExpression: "'a'"}]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: UNIQUE}
  spec: {policyName: UNIQUE, validationActions: [Deny], paramRef: {name: a, parameterNotFoundAction: Deny}}
- apiVersion: admissionregistration.k8s.io/v1beta1
  kind: MutatingAdmissionPolicy
  metadata: {name: UNIQUE}
  spec:
    matchConstraints: {resourceRules: *rules}
    reinvocationPolicy: Never
    mutations:
      - {patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{spec: Object.spec{size: 1}}"}}
      - {patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/a', value: 1}]"}}
- {apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicyBinding, metadata: {name: UNIQUE}, spec: {policyName: UNIQUE}}
# The seeds of definitions are stored, so none may have a conversion webhook.
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: things.UNIQUE.example}
  spec:
    group: UNIQUE.example
    scope: Cluster
    names: {plural: things, kind: Thing}
    versions:
      - {name: v1, served: true, storage: true, schema: &open {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: widgets.UNIQUE.example}
  spec:
    group: UNIQUE.example
    scope: Namespaced
    names: {plural: widgets, kind: Widget, shortNames: [UNIQUE], categories: [UNIQUE]}
    versions:
      - {name: v1beta1, served: true, storage: false, deprecated: true, schema: *open}
      - name: v1
        served: true
        storage: true
        subresources: {status: {}, scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}
        additionalPrinterColumns: [{name: Size, type: integer, jsonPath: .spec.size}]
        selectableFields: [{jsonPath: .spec.colour}]
        schema:
          openAPIV3Schema:
            type: object
            properties:
              status: {type: object, properties: {size: {type: integer, format: int32}}}
              spec:
                type: object
                required: [size]
                x-kubernetes-validations: [{rule: "self.size < 10", message: a, fieldPath: .size}]
                properties:
                  size: {type: integer, minimum: 0, default: 1}
                  colour: {type: string, enum: [red, blue], maxLength: 10, pattern: "^[a-z]+$"}
                  port: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}
                  tags: {type: object, additionalProperties: {type: string}, x-kubernetes-map-type: atomic}
                  inner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
                  parts:
                    type: array
                    maxItems: 10
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys: [name]
                    items: {type: object, required: [name], properties: {name: {type: string}}}
