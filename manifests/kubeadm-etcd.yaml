# Append this to kubeadm's ClusterConfiguration. Each kube-apiserver then uses its own host's gateway.
etcd:
  external:
    endpoints: ["https://127.0.0.1:2378"]
    caFile: "/etc/etcdpivot/pki/ca.crt"
    certFile: "/etc/etcdpivot/pki/apiserver-client.crt"
    keyFile: "/etc/etcdpivot/pki/apiserver-client.key"
