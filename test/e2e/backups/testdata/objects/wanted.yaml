# Objects that must come back as they were, in an order in which a user could have made them.
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: tea}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: crates.example.test}
spec:
  group: example.test
  scope: Cluster
  names: {plural: crates, kind: Crate}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}, scale: {specReplicasPath: .spec.count, statusReplicasPath: .status.count}}
    additionalPrinterColumns: [{name: Count, type: integer, jsonPath: .spec.count}]
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            x-kubernetes-validations: [{rule: "self.count >= 0"}]
            properties: {count: {type: integer, default: 0}, tags: {type: array, items: {type: string, enum: [a, b]}}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000, preemptionPolicy: Never}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: boxed}, handler: boxed, overhead: {podFixed: {cpu: 10m}}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: disks.example.test}, spec: {attachRequired: false}}
---
{apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: fast}, driverName: disks.example.test, parameters: {iops: "9"}}
---
{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: door}, spec: {controller: example.test/door}}
---
{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: extra}, spec: {cidrs: [10.97.0.0/24]}}
---
{apiVersion: networking.k8s.io/v1, kind: IPAddress, metadata: {name: 192.0.2.9}, spec: {parentRef: {group: example.test, resource: doors, name: front}}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: scales}, spec: {selectors: [{cel: {expression: "true"}}]}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: shoppers}
spec: {type: Limited, limited: {nominalConcurrencyShares: 5, limitResponse: {type: Reject}}}
---
{apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {name: shoppers}, spec: {priorityLevelConfiguration: {name: shoppers}}}
---
# If its part were deleted first, the controller that updates it could create it again.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: shop-all}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: shop-all}}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: shop-part, labels: {part-of: shop-all}}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: shop-all}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shop-all}
subjects: [{kind: ServiceAccount, name: clerk, namespace: shop}]
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: clerk, namespace: shop}, rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: clerk, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: clerk}
subjects: [{kind: ServiceAccount, name: clerk}]
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: clerk, namespace: shop}, imagePullSecrets: [{name: till}]}
---
apiVersion: v1
kind: Secret
metadata: {name: clerk-token, namespace: shop, annotations: {kubernetes.io/service-account.name: clerk}}
type: kubernetes.io/service-account-token
---
{apiVersion: v1, kind: Secret, metadata: {name: till, namespace: shop}, immutable: true, stringData: {pin: "1234"}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prices, namespace: shop}
data: {tea: "3", empty: "", "yes": "no", odd: "\e[2J \U0001F375"}
binaryData: {bytes: AP8=}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed, namespace: shop}, spec: {podSelector: {}, ingress: [{}]}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: stock}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /stock}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: stock, namespace: shop}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: slow}, provisioner: disks.example.test}
---
{apiVersion: v1, kind: Service, metadata: {name: front, namespace: shop}, spec: {selector: {app: front}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: headless, namespace: shop}, spec: {clusterIP: None, selector: {app: books}}}
---
{apiVersion: v1, kind: Service, metadata: {name: bank, namespace: shop}, spec: {type: ExternalName, externalName: bank.example.test}}
---
apiVersion: v1
kind: Service
metadata: {name: chosen, namespace: shop}
spec: {type: LoadBalancer, clusterIP: 10.96.0.77, externalTrafficPolicy: Local, healthCheckNodePort: 30078, ports: [{port: 80, nodePort: 30077}]}
---
{apiVersion: v1, kind: Service, metadata: {name: manual, namespace: shop}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: manual, namespace: shop}, subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: chosen, namespace: shop, labels: {kubernetes.io/service-name: chosen}}
addressType: IPv4
endpoints: [{addresses: [192.0.2.2]}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: front, namespace: shop}
spec: {ingressClassName: door, defaultBackend: {service: {name: front, port: {number: 80}}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: scale, namespace: shop}
spec: {devices: {requests: [{name: one, exactly: {deviceClassName: scales}}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: scale, namespace: shop}
spec: {spec: {devices: {requests: [{name: one, exactly: {deviceClassName: scales}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: bare, namespace: shop, labels: {shift: early}}
spec:
  serviceAccountName: clerk
  priorityClassName: urgent
  runtimeClassName: boxed
  containers: [{name: c, image: none}]
  initContainers: [{name: i, image: none}]
  resourceClaims: [{name: scale, resourceClaimTemplateName: scale}]
  volumes:
  - {name: stock, persistentVolumeClaim: {claimName: stock}}
  - {name: scratch, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: slow, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
  topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {}, matchLabelKeys: [shift]}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, labelSelector: {}, matchLabelKeys: [shift]}]
---
{apiVersion: v1, kind: Pod, metadata: {name: pinned, namespace: shop}, spec: {nodeName: worker, containers: [{name: c, image: none}]}}
---
{apiVersion: v1, kind: PodTemplate, metadata: {name: plain, namespace: shop}, template: {spec: {containers: [{name: c, image: none}]}}}
---
# It would refuse the two Pods above, and the ResourceQuota would too.
{apiVersion: v1, kind: LimitRange, metadata: {name: small, namespace: shop}, spec: {limits: [{type: Container, max: {cpu: "1"}}]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: old, namespace: shop}
spec: {template: {metadata: {labels: {app: old}}, spec: {containers: [{name: c, image: none}]}}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: alone, namespace: shop}
spec: {selector: {matchLabels: {app: alone}}, template: {metadata: {labels: {app: alone}}, spec: {containers: [{name: c, image: none}]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: front, namespace: shop}
spec: {selector: {matchLabels: {app: front}}, template: {metadata: {labels: {app: front}}, spec: {containers: [{name: c, image: none}]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: paused, namespace: shop}
spec: {selector: {matchLabels: {app: paused}}, template: {metadata: {labels: {app: paused}}, spec: {containers: [{name: c, image: none}]}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: guard, namespace: shop}
spec:
  selector: {matchLabels: {app: guard}}
  template: {metadata: {labels: {app: guard}}, spec: {nodeSelector: {guarded: "yes"}, tolerations: [{operator: Exists}], containers: [{name: c, image: none}]}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: books}
spec: {storageClassName: slow, capacity: {storage: 1Gi}, accessModes: [ReadWriteMany], hostPath: {path: /books}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: books, namespace: shop}
spec:
  serviceName: headless
  selector: {matchLabels: {app: books}}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  template: {metadata: {labels: {app: books}}, spec: {containers: [{name: c, image: none}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: slow, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}]
---
{apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: own, namespace: shop}, revision: 3, data: {kept: true}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: count, namespace: shop}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: none}]}}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: yearly, namespace: shop}
spec: {schedule: "@yearly", suspend: true, jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: none}]}}}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: front, namespace: shop}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: front}
  maxReplicas: 3
  metrics: [{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}}]
  behavior: {scaleDown: {stabilizationWindowSeconds: 7}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all, namespace: shop}, spec: {maxUnavailable: 1, selector: {}}}
---
{apiVersion: example.test/v1, kind: Shelf, metadata: {name: top, namespace: shop}, spec: {height: 9007199254740993}, status: {full: true}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: tight, namespace: shop}, spec: {hard: {secrets: "0", services: "0"}}}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.local.example.test}
spec: {group: local.example.test, version: v1, groupPriorityMinimum: 100, versionPriority: 10}
---
# The rest would refuse the objects above if it came before them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-roles}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [roles]}]}
  validations: [{expression: "false"}]
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: no-roles}, spec: {policyName: no-roles, validationActions: [Deny]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: down}
webhooks:
- name: down.example.test
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {url: "https://127.0.0.1:1"}
  rules: [{apiGroups: [example.test], apiVersions: [v1], operations: [CREATE], resources: [shelves]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: down}
webhooks:
- name: down.example.test
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {url: "https://127.0.0.1:1"}
  rules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments]}]
