// Package kubelet tests etcdpivot under real kubelets, by following the guides in docs/. It needs root:
//
//	go test -tags kubelet ./test/kubelet
//
// The Kubernetes programs are looked for in $KUBE_BIN_DIR, then on PATH.
package kubelet
