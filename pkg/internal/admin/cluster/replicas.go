package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
	"github.com/etcdpivot/etcdpivot/pkg/replicas"
)

// CountNodes infers how many members the cluster should have. With a kubeconfig it works even if no agent answers.
func CountNodes(ctx context.Context, c *admin.Cluster, kubeconfig string) (result replicas.Result, err error) {
	var core coreclient.CoreV1Interface
	if kubeconfig != "" {
		if core, _, err = connectKubernetes(kubeconfig); err != nil {
			return result, err
		}
	}
	status, statusErr := c.Status(ctx)
	if statusErr != nil && (core == nil || fail.Invalid.Is(statusErr)) {
		return result, statusErr
	}
	if result, err = replicas.OfNodes(ctx, status, core, c.Bundle.Config()); err != nil {
		return result, errors.Join(err, statusErr)
	}
	return result, nil
}

// StatefulSetOptions name an etcd StatefulSet, and say how to reach its pods.
type StatefulSetOptions struct {
	Kubeconfig string
	Set        replicas.StatefulSet
	TLS        transport.TLSInfo
	// AllowPlain uses plain HTTP if TLS is left empty.
	AllowPlain bool
}

// CountStatefulSet infers how many members an etcd StatefulSet should have.
func CountStatefulSet(ctx context.Context, opts StatefulSetOptions) (replicas.Result, error) {
	if opts.Kubeconfig == "" {
		return replicas.Result{}, fail.Invalid.Errorf("a StatefulSet is found through Kubernetes; add --kubeconfig")
	}
	core, namespace, err := connectKubernetes(opts.Kubeconfig)
	if err != nil {
		return replicas.Result{}, err
	}
	opts.Set.Namespace = cmp.Or(opts.Set.Namespace, namespace)
	if opts.Set.TLS, err = opts.clientTLS(); err != nil {
		return replicas.Result{}, fail.Invalid.Errorf("%w; give --cacert, --cert and --key readable PEM files", err)
	}
	return replicas.OfStatefulSet(ctx, core, opts.Set)
}

func connectKubernetes(kubeconfig string) (core coreclient.CoreV1Interface, namespace string, err error) {
	var client hostetcd.Client
	rest, namespace, err := publisher.ReadKubeconfig(kubeconfig)
	if err == nil {
		client, err = hostetcd.NewClient(rest)
	}
	if err != nil {
		return nil, "", fail.Invalid.Errorf("%s is not a usable kubeconfig: %w; give --kubeconfig one that kubectl accepts", kubeconfig, err)
	}
	return client.CoreV1(), namespace, nil
}

// clientTLS is nil for plain HTTP.
func (o StatefulSetOptions) clientTLS() (cfg *tls.Config, err error) {
	if !o.AllowPlain || !o.TLS.Empty() || o.TLS.TrustedCAFile != "" || o.TLS.ServerName != "" || o.TLS.InsecureSkipVerify {
		cfg, err = o.TLS.ClientConfig()
	}
	if cfg != nil && cfg.RootCAs.Equal(x509.NewCertPool()) {
		return nil, fmt.Errorf("%s holds no certificate", o.TLS.TrustedCAFile)
	}
	return cfg, err
}
