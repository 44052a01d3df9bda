# Put your nodes' addresses under targets, and set metrics.expose in the cluster's config.
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata:
  name: etcdpivot
spec:
  scrapeInterval: 30s
  staticConfigs:
    # Leave the bootstrap host out, because it goes away.
    - targets: ["10.0.0.11:2381", "10.0.0.12:2381", "10.0.0.13:2381"]
      # Give each cluster its own job, because the alerts and the dashboard group by job.
      labels: {job: etcd}
