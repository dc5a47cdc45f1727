- apiVersion: v1
  kind: Service
  metadata: {name: plain}
  spec: {selector: {app: a}, ports: [{port: 80}]}
- apiVersion: v1
  kind: Service
  metadata: {name: headless}
  spec: {clusterIP: None}
- apiVersion: v1
  kind: Service
  metadata: {name: external}
  spec: {type: ExternalName, externalName: a.example}
- apiVersion: v1
  kind: Service
  metadata: {name: ported}
  spec:
    type: NodePort
    ipFamilyPolicy: PreferDualStack
    sessionAffinity: ClientIP
    externalIPs: [192.0.2.1]
    ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP, targetPort: dns, appProtocol: example.com/a}]
- apiVersion: v1
  kind: Service
  metadata: {name: balanced, annotations: {service.kubernetes.io/topology-mode: Auto}}
  spec:
    type: LoadBalancer
    clusterIP: 10.96.0.201
    clusterIPs: [10.96.0.201]
    ipFamilies: [IPv4]
    externalTrafficPolicy: Local
    loadBalancerClass: example.com/a
    loadBalancerSourceRanges: [" 192.0.2.0/24"]
    trafficDistribution: PreferClose
    ports: [{name: a, port: 80, nodePort: 30061}, {name: b, port: 81}]
  status: {loadBalancer: {ingress: [{ip: 192.0.2.2, ports: [{port: 80, protocol: TCP}]}, {hostname: a.example}]}}
- apiVersion: v1
  kind: Service
  metadata:
    name: annotated
    annotations:
      service.beta.kubernetes.io/load-balancer-source-ranges: 192.0.2.0/24, 10.0.0.0/8
      service.kubernetes.io/topology-aware-hints: Auto
  spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 80}]}
- apiVersion: v1
  kind: Service
  metadata: {name: both}
  spec: {clusterIP: None, ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv6, IPv4], ports: [{port: 80}]}
- apiVersion: v1
  kind: Endpoints
  metadata: {name: one}
  subsets:
    - addresses: [{ip: 10.0.0.2, hostname: a, nodeName: a}, {ip: "fd00::1"}]
      notReadyAddresses: [{ip: 10.0.0.1}]
      ports: [{name: b, port: 81}, {name: a, port: 80}]
- apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {name: four}
  addressType: IPv4
  endpoints: [{addresses: [10.0.0.1], conditions: {ready: true}, hints: {forZones: [{name: a}], forNodes: [{name: a}]}}]
  ports: [{port: 80}, {name: a}]
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: six}, addressType: IPv6, endpoints: [{addresses: ["fd00::1"]}]}
- {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: named}, addressType: FQDN, endpoints: [{addresses: [a.example]}]}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: one, annotations: {kubernetes.io/ingress.class: edge}}
  spec:
    ingressClassName: edge
    defaultBackend: {resource: {apiGroup: example.com, kind: Bucket, name: a}}
    tls: [{hosts: [a.example], secretName: a}]
    rules:
      - host: "*.a.example"
        http: {paths: [{path: /a, pathType: Prefix, backend: {service: {name: a, port: {number: 80}}}}]}
      - http: {paths: [{pathType: ImplementationSpecific, backend: {service: {name: a, port: {name: http}}}}]}
  status: {loadBalancer: {ingress: [{ip: 192.0.2.2}]}}
- apiVersion: networking.k8s.io/v1
  kind: IngressClass
  metadata: {name: UNIQUE}
  spec: {controller: example.com/a, parameters: {apiGroup: example.com, kind: Settings, name: a}}
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: one}
  spec:
    podSelector: {matchLabels: {app: a}}
    ingress: [{ports: [{port: 80, endPort: 90}], from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]}]
    egress: [{ports: [{port: dns, protocol: UDP}], to: [{namespaceSelector: {}, podSelector: {}}]}]
- apiVersion: networking.k8s.io/v1
  kind: IPAddress
  metadata: {name: 192.0.2.77}
  spec: {parentRef: {group: example.com, resource: gateways, namespace: a, name: a}}
- apiVersion: networking.k8s.io/v1
  kind: ServiceCIDR
  metadata: {name: UNIQUE}
  spec: {cidrs: [192.0.2.0/24]}
  status: {conditions: [{type: Ready, status: "True", reason: Fine, message: a, lastTransitionTime: "2020-01-01T00:00:00Z"}]}
- {apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: UNIQUE-both}, spec: {cidrs: [192.0.2.0/24, "2001:db8::/112"]}}
- apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v1.UNIQUE.example}
  spec: {group: UNIQUE.example, version: v1, groupPriorityMinimum: 100, versionPriority: 10, service: {namespace: a, name: a}}
- apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v2.UNIQUE.example}
  spec: {group: UNIQUE.example, version: v2, groupPriorityMinimum: 100, versionPriority: 10}
