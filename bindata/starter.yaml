# Replace each FILL-IN by an IP address, and check the file with
#   etcdpivot config validate --config cluster.yaml
# docs/reference/config.md describes every field. Those in comments are optional.
apiVersion: etcdpivot.io/v1alpha1
kind: Cluster

# The name is written into the certificates, and cannot change later.
name: prod

# The temporary host that founds the cluster. Without a spare machine, write
# "node: cp-1" in place of the address.
bootstrap:
  address: FILL-IN

# List 1, 3 or 5 control-plane nodes.
nodes:
  - name: cp-1
    address: FILL-IN
  - name: cp-2
    address: FILL-IN
  - name: cp-3
    address: FILL-IN

# Run systemd units in place of static pods.
#runtime: Systemd

# The kubeconfig on the hosts with which the Endpoints are published.
#publish:
#  kubeconfig: /etc/kubernetes/admin.conf

#storage:
#  dataDir: /var/lib/etcdpivot
#  quota: 8Gi

# Snapshots stay on each node's own disk, unless you name a store elsewhere.
#backup:
#  store: s3://backups/etcd
#  continuous:
#    enabled: true

# Let Prometheus reach port 2381.
#metrics:
#  expose: true
