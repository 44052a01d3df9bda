# Skipped objects of the kinds that are off by default.
apiVersion: coordination.k8s.io/v1beta1
kind: LeaseCandidate
metadata: {name: candidate, namespace: shop}
spec: {leaseName: other, binaryVersion: 1.34.0, emulationVersion: 1.34.0, strategy: OldestEmulationVersion}
---
{apiVersion: internal.apiserver.k8s.io/v1alpha1, kind: StorageVersion, metadata: {name: example.test.doors}, spec: {}}
---
{apiVersion: storagemigration.k8s.io/v1alpha1, kind: StorageVersionMigration, metadata: {name: again}, spec: {resource: {version: v1, resource: limitranges}}}
---
apiVersion: certificates.k8s.io/v1alpha1
kind: PodCertificateRequest
metadata: {name: asked, namespace: shop}
spec:
  signerName: example.test/signer
  podName: pinned
  podUID: "1"
  serviceAccountName: default
  serviceAccountUID: "2"
  nodeName: worker
  nodeUID: "3"
  pkixPublicKey: MCowBQYDK2VwAyEAxMmhTDoyAZ8mvVnnWdMbBkbP4H5US5E5n01wQ0wLBkw=
  proofOfPossession: 4T8mO3UZnrNhBwNioXRuOTokFpF5MXRPbvGGZIUEMT+twGLDaeWZ6lD2IClpixNYEdiLGjih5RNLaMck+XHfCw==
