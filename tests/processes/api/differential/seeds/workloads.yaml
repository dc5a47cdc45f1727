- apiVersion: v1
  kind: Pod
  metadata: {name: small, labels: {app: a}}
  spec:
    containers: [{name: a, image: "a:1"}]
- apiVersion: v1
  kind: Pod
  metadata: {name: gated, annotations: {controller.kubernetes.io/pod-deletion-cost: "1"}}
  spec:
    schedulingGates: [{name: a}]
    nodeSelector: {zone: a}
    activeDeadlineSeconds: 100
    os: {name: linux}
    resources: {limits: {cpu: "2", memory: 1Gi}}
    containers: [{name: a, image: a, resources: {requests: {cpu: 100m}}}]
    tolerations: [{key: a, operator: Equal, value: b, effect: NoExecute, tolerationSeconds: 10}]
    topologySpreadConstraints:
      - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: a}}}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions: [{key: zone, operator: In, values: [a]}]
              matchFields: [{key: metadata.name, operator: In, values: [a]}]
      podAntiAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 1
            podAffinityTerm: {topologyKey: zone, labelSelector: {matchExpressions: [{key: app, operator: Exists}]}}
- apiVersion: v1
  kind: Pod
  metadata: {name: large}
  spec:
    nodeName: a
    hostAliases: [{ip: 10.0.0.1, hostnames: [a]}]
    dnsConfig: {nameservers: [10.0.0.2], searches: [a.b], options: [{name: ndots, value: "2"}]}
    securityContext: {runAsUser: 1, sysctls: [{name: kernel.shm_rmid_forced, value: "1"}], seccompProfile: {type: RuntimeDefault}}
    resourceClaims: [{name: a, resourceClaimName: a}]
    initContainers:
      - {name: side, image: "a:latest", restartPolicy: Always, startupProbe: {grpc: {port: 81}}}
    containers:
      - name: a
        image: "a:1"
        ports: [{name: http, containerPort: 80}]
        env:
          - {name: A, value: a}
          - {name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          - {name: C, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
          - {name: D, valueFrom: {secretKeyRef: {name: a, key: a}}}
        envFrom: [{configMapRef: {name: a}}]
        resources: {limits: {cpu: "1", memory: 1Gi}, requests: {cpu: 500m}, claims: [{name: a}]}
        resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]
        volumeMounts: [{name: a, mountPath: /a}]
        volumeDevices: [{name: claim, devicePath: /dev/a}]
        livenessProbe: {httpGet: {port: http, httpHeaders: [{name: A, value: a}]}}
        readinessProbe: {tcpSocket: {port: 80}}
        lifecycle: {preStop: {sleep: {seconds: 1}}, postStart: {exec: {command: [a]}}}
        securityContext: {capabilities: {add: [NET_ADMIN]}, appArmorProfile: {type: Localhost, localhostProfile: a}}
    volumes:
      - {name: a, emptyDir: {}}
      - {name: claim, persistentVolumeClaim: {claimName: a}}
      - {name: c, configMap: {name: a, items: [{key: a, path: a}]}}
      - name: d
        projected:
          sources:
            - {serviceAccountToken: {path: token}}
            - {downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}
      - {name: e, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
      - {name: f, nfs: {server: a, path: /a}}
      - {name: g, iscsi: {targetPortal: a, iqn: "iqn.2001-04.com.example:a", lun: 1}}
  status:
    phase: Running
    podIP: 10.1.0.1
    podIPs: [{ip: 10.1.0.1}]
    hostIP: 10.2.0.1
    hostIPs: [{ip: 10.2.0.1}]
    conditions: [{type: Ready, status: "True"}]
    containerStatuses: [{name: a, image: a, imageID: a, ready: true, restartCount: 1, state: {running: {}}}]
- apiVersion: v1
  kind: PodTemplate
  metadata: {name: one}
  template: &template
    metadata: {labels: {app: a}}
    spec:
      containers: [{name: a, image: "a:1"}]
      volumes: [{name: a}]
- apiVersion: v1
  kind: ReplicationController
  metadata: {name: one}
  spec: {template: *template}
  status: {replicas: 2, readyReplicas: 1}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: one}
  spec: {selector: &selector {matchLabels: {app: a}}, template: *template}
  status: {replicas: 2, readyReplicas: 1}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: one}
  spec: {selector: *selector, template: *template}
  status: {replicas: 2, updatedReplicas: 2, readyReplicas: 1, collisionCount: 1}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: recreated}
  spec: {replicas: 0, strategy: {type: Recreate}, selector: *selector, template: *template}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: one}
  spec:
    serviceName: a
    selector: *selector
    template: *template
    volumeClaimTemplates:
      - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
  status: {replicas: 2, readyReplicas: 1}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: one}
  spec: {selector: *selector, template: *template}
  status: {currentNumberScheduled: 1, numberMisscheduled: 0, desiredNumberScheduled: 2, numberReady: 1}
- apiVersion: apps/v1
  kind: ControllerRevision
  metadata: {name: one}
  revision: 1
  data: {a: 1}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: one}
  spec:
    template: &once
      spec: {restartPolicy: Never, containers: [{name: a, image: "a:1"}]}
  status: {active: 1, startTime: "2020-01-01T00:00:00Z"}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: indexed}
  spec:
    suspend: true
    completionMode: Indexed
    completions: 3
    parallelism: 3
    backoffLimitPerIndex: 1
    successPolicy: {rules: [{succeededIndexes: "0-1", succeededCount: 1}]}
    podFailurePolicy:
      rules:
        - {action: FailIndex, onExitCodes: {containerName: a, operator: In, values: [1, 2]}}
        - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
    template: *once
- apiVersion: batch/v1
  kind: CronJob
  metadata: {name: one}
  spec: {schedule: "*/5 * * * *", timeZone: Europe/Paris, jobTemplate: {spec: {template: *once}}}
- apiVersion: autoscaling/v1
  kind: HorizontalPodAutoscaler
  metadata: {name: one}
  spec: {scaleTargetRef: &target {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 3}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: two}
  spec:
    scaleTargetRef: *target
    maxReplicas: 3
    metrics:
      - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
      - {type: Pods, pods: {metric: {name: a}, target: {type: AverageValue, averageValue: "1"}}}
      - {type: Object, object: {describedObject: *target, metric: {name: a}, target: {type: Value, value: "1"}}}
    behavior: {scaleUp: {policies: [{type: Pods, value: 1, periodSeconds: 10}]}}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: one}
  spec: {minAvailable: 1, selector: *selector}
