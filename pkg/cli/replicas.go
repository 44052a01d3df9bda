package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
	"github.com/etcdpivot/etcdpivot/pkg/replicas"
)

type replicasFlags struct {
	kubeconfig string
	output     *outputFlag
	set        replicas.StatefulSet
	tls        transport.TLSInfo
	plain      bool
}

func replicasCommand() *cobra.Command {
	var f replicasFlags
	cmd := clusterCommand(&cobra.Command{
		Use:   "replicas",
		Short: "Infer how many members a cluster should have",
		Long: `Infer how many members a cluster should have: the bundle's nodes, or with --statefulset any etcd StatefulSet.
If etcd gives a member list, that is the answer. Otherwise it is the larger of what the Endpoints and
the volumes say. No evidence gives 0, and a look-up that fails is an error.`,
		Example: `  etcdpivot replicas --assets prod/admin
  etcdpivot replicas --kubeconfig ~/.kube/config -n db --statefulset etcd --service etcd --selector app=etcd \
      --cacert ca.crt --cert client.crt --key client.key -o json`,
	}, f.countNodes)
	f.output = addOutputFlag(cmd, "text", "json")
	flags := cmd.Flags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "read Kubernetes with this kubeconfig; optional with a bundle")
	flags.StringVar(&f.set.Name, "statefulset", "", "the name of the StatefulSet, which need not exist")
	flags.StringVarP(&f.set.Namespace, "namespace", "n", "", "its namespace (default the kubeconfig's)")
	flags.StringVar(&f.set.Service, "service", "", "the Service whose Endpoints list its pods")
	flags.StringVarP(&f.set.Selector, "selector", "l", "", "the labels of its PersistentVolumeClaims, such as app=etcd")
	flags.Uint16Var(&f.set.Port, "port", 0, "etcd's client port on the pods (default from the Service)")
	flags.DurationVar(&f.set.Timeout, "command-timeout", 5*time.Second, "how long the pods have to answer")
	flags.StringVar(&f.tls.TrustedCAFile, "cacert", "", "verify etcd's certificates with this CA bundle")
	flags.StringVar(&f.tls.CertFile, "cert", "", "the client certificate for etcd")
	flags.StringVar(&f.tls.KeyFile, "key", "", "the key of --cert")
	flags.StringVar(&f.tls.ServerName, "tls-server-name", "", "the name in etcd's certificates, if not the pod's or the Service's")
	flags.BoolVar(&f.tls.InsecureSkipVerify, "insecure-skip-tls-verify", false, "do not verify etcd's certificates")
	flags.BoolVar(&f.plain, "insecure-transport", true, "use plain HTTP unless another TLS flag is given")
	cmd.MarkFlagsRequiredTogether("statefulset", "service", "selector")
	cmd.MarkFlagsRequiredTogether("cert", "key")

	withBundle := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.Changed("statefulset") {
			return f.countStatefulSet(cmd)
		}
		if name := firstGiven(cmd, "namespace", "port", "command-timeout", "cacert", "cert", "tls-server-name", "insecure-skip-tls-verify", "insecure-transport"); name != "" {
			return fail.Invalid.Errorf("--%s is for a StatefulSet; add --statefulset, --service and --selector, or leave it out", name)
		}
		return withBundle(cmd, args)
	}
	return cmd
}

func firstGiven(cmd *cobra.Command, flags ...string) string {
	for _, name := range flags {
		if cmd.Flag(name).Changed {
			return name
		}
	}
	return ""
}

func (f *replicasFlags) countNodes(cmd *cobra.Command, b *bundle.Bundle, cluster *remote.Cluster) (err error) {
	var core coreclient.CoreV1Interface
	if f.kubeconfig != "" {
		if core, _, err = f.connect(); err != nil {
			return err
		}
	}
	status, silence := cluster.Status(cmd.Context())
	if silence != nil && (core == nil || fail.Invalid.Is(silence)) {
		return silence
	}
	result, err := replicas.OfNodes(cmd.Context(), status, core, b.Config())
	if err != nil {
		return errors.Join(err, silence)
	}
	return f.print(cmd, result)
}

func (f *replicasFlags) countStatefulSet(cmd *cobra.Command) error {
	if name := firstGiven(cmd, "assets", "join"); name != "" {
		return fail.Invalid.Errorf("--%s is for etcdpivot's own nodes, and --statefulset for pods; give one of them", name)
	}
	if f.kubeconfig == "" {
		return fail.Invalid.Errorf("a StatefulSet is found through Kubernetes; add --kubeconfig")
	}
	core, namespace, err := f.connect()
	if err != nil {
		return err
	}
	f.set.Namespace = cmp.Or(f.set.Namespace, namespace)
	if f.set.TLS, err = f.clientTLS(); err != nil {
		return fail.Invalid.Errorf("%w; give --cacert, --cert and --key readable PEM files", err)
	}
	result, err := replicas.OfStatefulSet(cmd.Context(), core, f.set)
	if err != nil {
		return err
	}
	return f.print(cmd, result)
}

func (f *replicasFlags) connect() (core coreclient.CoreV1Interface, namespace string, err error) {
	var client hostetcd.Client
	rest, namespace, err := publisher.ReadKubeconfig(f.kubeconfig)
	if err == nil {
		client, err = hostetcd.NewClient(rest)
	}
	if err != nil {
		return nil, "", fail.Invalid.Errorf("%s is not a usable kubeconfig: %w; give --kubeconfig one that kubectl accepts", f.kubeconfig, err)
	}
	return client.CoreV1(), namespace, nil
}

// clientTLS is nil for plain HTTP.
func (f *replicasFlags) clientTLS() (cfg *tls.Config, err error) {
	if !f.plain || !f.tls.Empty() || f.tls.TrustedCAFile != "" || f.tls.ServerName != "" || f.tls.InsecureSkipVerify {
		cfg, err = f.tls.ClientConfig()
	}
	if cfg != nil && cfg.RootCAs.Equal(x509.NewCertPool()) {
		return nil, fmt.Errorf("%s holds no certificate", f.tls.TrustedCAFile)
	}
	return cfg, err
}

// print keeps stdout to the bare number, and warns on stderr of what the count may have missed.
func (f *replicasFlags) print(cmd *cobra.Command, result replicas.Result) error {
	return write(cmd.OutOrStdout(), f.output, result, func(w io.Writer, r replicas.Result) {
		for _, e := range r.Evidence {
			for _, note := range e.Notes {
				fmt.Fprintln(cmd.ErrOrStderr(), "Warning: "+note)
			}
			if r.Source == replicas.None && len(e.Ignored) > 0 {
				fmt.Fprintln(cmd.ErrOrStderr(), "Warning: not counted: "+strings.Join(e.Ignored, ", "))
			}
		}
		fmt.Fprintln(w, r.Replicas)
	})
}
