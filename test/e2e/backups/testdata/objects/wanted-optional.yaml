# Wanted objects of the kinds that are off by default.
apiVersion: certificates.k8s.io/v1beta1
kind: ClusterTrustBundle
metadata: {name: roots}
spec:
  trustBundle: |
    -----BEGIN CERTIFICATE-----
    MIIBNDCB56ADAgECAhRIWJg3s7Ap4I+fm2rP1xOp9h0i9DAFBgMrZXAwDzENMAsG
    A1UEAwwEc2hvcDAgFw0yNzAxMDIxNjMyNDZaGA8yMTI2MTIwOTE2MzI0NlowDzEN
    MAsGA1UEAwwEc2hvcDAqMAUGAytlcAMhAMTJoUw6MgGfJr1Z51nTGwZGz+B+VEuR
    OZ9NcENMCwZMo1MwUTAdBgNVHQ4EFgQUin811yeaBSD2LCcwJMsivo4VF/swHwYD
    VR0jBBgwFoAUin811yeaBSD2LCcwJMsivo4VF/swDwYDVR0TAQH/BAUwAwEB/zAF
    BgMrZXADQQDBCyl7OmRUsXGFeDVDZ+U/THVMnQUSRlXbvoEZkLhVwEYYQOryYaya
    z9BuKx/9XU/P5JW7ZztKWLLCrh3TAboF
    -----END CERTIFICATE-----
---
{apiVersion: resource.k8s.io/v1alpha3, kind: DeviceTaintRule, metadata: {name: worn}, spec: {taint: {key: example.test/worn, effect: NoSchedule}}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: stamp}
spec:
  reinvocationPolicy: Never
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [podtemplates]}]}
  mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: 'Object{metadata: Object.metadata{labels: {"stamp": "late"}}}'}}]
---
{apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicyBinding, metadata: {name: stamp}, spec: {policyName: stamp}}
