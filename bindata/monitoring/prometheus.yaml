# Put your nodes' addresses under targets, and set metrics.expose in the cluster's config.
global:
  evaluation_interval: 30s
rule_files: [alerts.yaml]
scrape_configs:
  # Give each cluster its own job, because the alerts and the dashboard group by job.
  - job_name: etcd
    scrape_interval: 30s
    static_configs:
      # Leave the bootstrap host out, because it goes away.
      - targets: ["10.0.0.11:2381", "10.0.0.12:2381", "10.0.0.13:2381"]
