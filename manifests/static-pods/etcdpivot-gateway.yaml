apiVersion: v1
kind: Pod
metadata:
  name: etcdpivot-gateway
  namespace: kube-system
  labels:
    app.kubernetes.io/name: etcdpivot
    app.kubernetes.io/component: gateway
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
  # After SIGTERM the gateway serves until its clients have gone, for up to 30 seconds.
  terminationGracePeriodSeconds: 35
  containers:
    - name: gateway
      image: "localhost/etcdpivot:0.2.0-dev"
      args: [gateway, --assets, "/etc/etcdpivot"]
      imagePullPolicy: IfNotPresent
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      resources:
        requests: {cpu: 50m, memory: 32Mi}
      livenessProbe:
        tcpSocket: {host: 127.0.0.1, port: 2378}
        periodSeconds: 10
        timeoutSeconds: 15
        failureThreshold: 8
      volumeMounts:
        - {name: assets, mountPath: "/etc/etcdpivot", readOnly: true}
        - {name: hidden, mountPath: "/etc/etcdpivot/private", readOnly: true}
        - {name: route, mountPath: "/etc/etcdpivot/gateway"}
  volumes:
    - name: assets
      hostPath: {path: "/etc/etcdpivot", type: DirectoryOrCreate}
    - name: hidden
      emptyDir: {}
    - name: route
      hostPath: {path: "/etc/etcdpivot/gateway", type: DirectoryOrCreate}
