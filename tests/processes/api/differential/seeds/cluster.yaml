- {apiVersion: v1, kind: Namespace, metadata: {name: UNIQUE}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: one, finalizers: [example.com/a]}, data: {a: b}, binaryData: {b: YQ==}}
- {apiVersion: v1, kind: Secret, metadata: {name: one}, stringData: {a: b}}
- {apiVersion: v1, kind: Secret, metadata: {name: tls}, type: kubernetes.io/tls, immutable: true, data: {tls.crt: YQ==, tls.key: YQ==}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: one}, secrets: [{name: a}], imagePullSecrets: [{name: a}]}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: one}, spec: {holderIdentity: a, leaseDurationSeconds: 10}}
- apiVersion: v1
  kind: Event
  metadata: {name: one}
  involvedObject: {apiVersion: v1, kind: Pod, namespace: UNIQUE-events, name: a}
  reason: Started
  message: a
  type: Normal
- apiVersion: events.k8s.io/v1
  kind: Event
  metadata: {name: two}
  regarding: {apiVersion: v1, kind: Pod, namespace: UNIQUE-events, name: a}
  eventTime: "2020-01-01T00:00:00.000000Z"
  reportingController: example.com/a
  reportingInstance: a
  action: Start
  reason: Started
  type: Normal
- apiVersion: v1
  kind: LimitRange
  metadata: {name: one}
  spec:
    limits:
      - {type: Container, max: {cpu: "2"}, min: {cpu: 100m}, maxLimitRequestRatio: {cpu: "4"}}
      - {type: PersistentVolumeClaim, max: {storage: 1Gi}}
- apiVersion: v1
  kind: ResourceQuota
  metadata: {name: one}
  spec:
    hard: {pods: "2", requests.cpu: "1"}
    scopes: [NotTerminating]
    scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [a]}]}
  status: {hard: {pods: "2"}, used: {pods: "1"}}
- apiVersion: v1
  kind: Node
  metadata: {name: UNIQUE}
  spec: {podCIDR: 10.1.0.0/24, taints: [{key: a, effect: NoSchedule}]}
  status:
    capacity: {cpu: "2"}
    addresses: [{type: InternalIP, address: 192.0.2.1}]
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: UNIQUE}
  spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], storageClassName: UNIQUE, csi: {driver: a.example, volumeHandle: a}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: UNIQUE-local}
  spec:
    capacity: {storage: 1Gi}
    accessModes: [ReadWriteOnce]
    storageClassName: UNIQUE
    local: {path: /a}
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: one}
  spec: {accessModes: [ReadWriteOnce], storageClassName: a, volumeName: a, resources: {requests: {storage: 1Gi}}}
  status: {phase: Bound, capacity: {storage: 1Gi}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: clone}
  spec: {accessModes: [ReadWriteMany], storageClassName: "", resources: {requests: {storage: 1Gi}}, dataSource: {kind: PersistentVolumeClaim, name: a}}
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: UNIQUE}
  provisioner: a.example/a
  parameters: {a: b}
  allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: UNIQUE.example}, spec: {tokenRequests: [{audience: a}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: UNIQUE}, spec: {drivers: [{name: a.example, nodeID: a, topologyKeys: [zone]}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: one}, storageClassName: a, capacity: 1Gi, nodeTopology: {}}
- apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  metadata: {name: UNIQUE}
  spec: {attacher: a.example, nodeName: a, source: {persistentVolumeName: a}}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: UNIQUE}, driverName: a.example, parameters: {a: b}}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: UNIQUE}, value: 10}
- apiVersion: node.k8s.io/v1
  kind: RuntimeClass
  metadata: {name: UNIQUE}
  handler: a
  overhead: {podFixed: {cpu: 100m}}
  scheduling: {nodeSelector: {zone: a}, tolerations: [{operator: Exists}]}
- apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata: {name: UNIQUE}
  spec:
    signerName: example.com/a
    usages: [client auth]
    request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlIR01HNENBUUF3RERFS01BZ0dBMVVFQXd3QllUQlpNQk1HQnlxR1NNNDlBZ0VHQ0NxR1NNNDlBd0VIQTBJQQpCSzc4YTNFZjFlUVBqUVlPMURNZWxEUjFaWEI2clhKTk5BL1ZyNkwvc1ovOSt4V2l5d1o2cmkwV0RxakFmbml3Cit4a21UbTZmcWhHeThMZS9IWUVFbEE2Z0FEQUtCZ2dxaGtqT1BRUURBZ05JQURCRkFpQkVtVzI1VzllYkJlbWEKb3R6anl0YS9NbUNSREltRUM0UWIrU3B2TUFiU1BRSWhBTjFlY2VwZXBweGNRdjZwV2ExdDdIRkNWcUdyQ012YgpFeGZWMS9lajBqc2UKLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==
- apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: UNIQUE}
  spec: {selectors: [{cel: {expression: "device.driver == 'a.example'"}}], config: [{opaque: {driver: a.example, parameters: {a: 1}}}]}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: one}
  spec: &claim
    devices:
      requests:
        - {name: a, exactly: {deviceClassName: a}}
        - {name: b, firstAvailable: [{name: a, deviceClassName: a}]}
      constraints: [{requests: [a], matchAttribute: a.example/a}]
  status:
    allocation: {devices: {results: [{request: a, driver: a.example, pool: a, device: a}]}}
    reservedFor: [{resource: pods, name: a, uid: a}]
    devices: [{driver: a.example, pool: a, device: a, networkData: {ips: [10.0.0.1/24]}}]
- {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: one}, spec: {spec: *claim}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: UNIQUE}
  spec:
    driver: a.example
    nodeName: a
    pool: {name: a, generation: 1, resourceSliceCount: 1}
    devices: [{name: a, attributes: {a: {version: 1.0.0}}, capacity: {memory: {value: 1Gi}}}]
