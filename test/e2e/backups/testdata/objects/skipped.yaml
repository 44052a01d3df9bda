# Objects that must stay away. The controllers add those that they derive from wanted.yaml.
{apiVersion: v1, kind: Event, metadata: {name: opened, namespace: shop}, involvedObject: {kind: Pod, name: bare, namespace: shop}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader, namespace: shop}, spec: {holderIdentity: gone}}
---
{apiVersion: v1, kind: Node, metadata: {name: retired}}
---
{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: retired}, spec: {drivers: []}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: free, namespace: shop}, storageClassName: slow}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: attached}
spec: {attacher: disks.example.test, nodeName: retired, source: {persistentVolumeName: absent}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: scales}
spec: {driver: scales.example.test, allNodes: true, pool: {name: all, generation: 1, resourceSliceCount: 1}}
---
apiVersion: v1
kind: Pod
metadata: {name: mirror, namespace: shop, annotations: {kubernetes.io/config.mirror: abc}}
spec: {nodeName: worker, containers: [{name: c, image: none}]}
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: asked}
spec:
  signerName: example.test/signer
  usages: [client auth]
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHT01FSUNBUUF3RHpFTk1Bc0dBMVVFQXd3RWMyaHZjREFxTUFVR0F5dGxjQU1oQU1USm9VdzZNZ0dmSnIxWgo1MW5UR3daR3orQitWRXVST1o5TmNFTk1Dd1pNb0FBd0JRWURLMlZ3QTBFQTJYMkNUaEtjUTQxQm5mVEoyb1RKCmo0V294M08vWkoyaHFDajBjamtDNS81QnR6U0UvMWdoSlNGVWNZcW9HaXd5M0U0RDlYQ1ZZUE02RGNwOGZRVFkKQ1E9PQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
