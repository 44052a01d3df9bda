apiVersion: v1
kind: Pod
metadata:
  name: etcdpivot
  namespace: kube-system
  labels:
    app.kubernetes.io/name: etcdpivot
    app.kubernetes.io/component: node
    tier: control-plane
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  priority: 2000001000
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    seccompProfile: {type: RuntimeDefault}
    # The kubelet does not relabel host paths, so SELinux would deny them to a confined container.
    seLinuxOptions: {type: spc_t}
  # Long enough to hand leadership on and drain the clients.
  terminationGracePeriodSeconds: 45
  containers:
    - name: etcdpivot
      image: "localhost/etcdpivot:0.2.0-dev"
      args: [node, --assets, "/etc/etcdpivot", --pod, etcdpivot, --pod-revision, "5d3c8a8ea3"]
      env:
        - {name: AWS_SHARED_CREDENTIALS_FILE, value: "/etc/etcdpivot/private/aws-credentials"}
      imagePullPolicy: IfNotPresent
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      resources:
        requests: {cpu: 200m, memory: 256Mi}
      # The agent answers /livez however long its member takes to catch up.
      startupProbe:
        httpGet: {host: "127.0.0.1", port: 2381, path: /livez}
        periodSeconds: 2
        failureThreshold: 900
      livenessProbe:
        httpGet: {host: "127.0.0.1", port: 2381, path: /livez}
        periodSeconds: 10
        timeoutSeconds: 15
        failureThreshold: 8
      readinessProbe:
        httpGet: {host: "127.0.0.1", port: 2381, path: /readyz}
        periodSeconds: 2
        timeoutSeconds: 5
      volumeMounts:
        - {name: assets, mountPath: "/etc/etcdpivot"}
        - {name: data, mountPath: "/var/lib/etcdpivot", mountPropagation: HostToContainer}
        - {name: manifests, mountPath: "/etc/kubernetes/manifests"}
        - {name: backups, mountPath: "/var/lib/etcdpivot-backups", mountPropagation: HostToContainer}
  volumes:
    - name: assets
      hostPath: {path: "/etc/etcdpivot", type: DirectoryOrCreate}
    - name: data
      hostPath: {path: "/var/lib/etcdpivot", type: DirectoryOrCreate}
    - name: manifests
      hostPath: {path: "/etc/kubernetes/manifests", type: DirectoryOrCreate}
    - name: backups
      hostPath: {path: "/var/lib/etcdpivot-backups", type: DirectoryOrCreate}
