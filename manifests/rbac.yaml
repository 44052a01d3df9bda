# All that etcdpivot needs to publish. Give it a kubeconfig whose user is in the group below.
# A token of this account takes over before a kubeconfig's certificate expires.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "etcdpivot-host-etcd"
  namespace: "kube-system"
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "etcdpivot:host-etcd"
  namespace: "kube-system"
rules:
  - apiGroups: [""]
    resources: [services]
    resourceNames: ["host-etcd"]
    verbs: [get, watch, update, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  - apiGroups: [""]
    resources: [endpoints]
    resourceNames: ["host-etcd"]
    verbs: [get, watch, update, delete]
  - apiGroups: [""]
    resources: [endpoints]
    verbs: [create]
  - apiGroups: ["discovery.k8s.io"]
    resources: [endpointslices]
    resourceNames: ["host-etcd"]
    verbs: [get, watch, update, delete]
  - apiGroups: ["discovery.k8s.io"]
    resources: [endpointslices]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["etcd-endpoints"]
    verbs: [get, watch, update, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: ["etcdpivot-host-etcd"]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "etcdpivot:host-etcd"
  namespace: "kube-system"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "etcdpivot:host-etcd"
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: "etcdpivot:publishers"
  - kind: ServiceAccount
    name: "etcdpivot-host-etcd"
    namespace: "kube-system"
