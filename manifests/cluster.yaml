apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: prod
bootstrap: {address: 10.0.0.5}
nodes:
  - {name: cp-1, address: 10.0.0.11}
  - {name: cp-2, address: 10.0.0.12}
  - {name: cp-3, address: 10.0.0.13}
