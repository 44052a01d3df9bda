package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/replicas"
)

type replicasOptions struct {
	cluster.StatefulSetOptions
	join   joinFlag
	output *outputFlag
}

func (o *replicasOptions) AddFlags(fs *pflag.FlagSet) {
	o.join.AddFlags(fs)
	o.output.AddFlags(fs)
	fs.StringVar(&o.Kubeconfig, "kubeconfig", "", "read Kubernetes with this kubeconfig; optional with a bundle")
	fs.StringVar(&o.Set.Name, "statefulset", "", "the name of the StatefulSet, which need not exist")
	fs.StringVarP(&o.Set.Namespace, "namespace", "n", "", "its namespace (default the kubeconfig's)")
	fs.StringVar(&o.Set.Service, "service", "", "the Service whose Endpoints list its pods")
	fs.StringVarP(&o.Set.Selector, "selector", "l", "", "the labels of its PersistentVolumeClaims, such as app=etcd")
	fs.Uint16Var(&o.Set.Port, "port", 0, "etcd's client port on the pods (default from the Service)")
	fs.DurationVar(&o.Set.Timeout, "command-timeout", 5*time.Second, "how long the pods have to answer")
	fs.StringVar(&o.TLS.TrustedCAFile, "cacert", "", "verify etcd's certificates with this CA bundle")
	fs.StringVar(&o.TLS.CertFile, "cert", "", "the client certificate for etcd")
	fs.StringVar(&o.TLS.KeyFile, "key", "", "the key of --cert")
	fs.StringVar(&o.TLS.ServerName, "tls-server-name", "", "the name in etcd's certificates, if not the pod's or the Service's")
	fs.BoolVar(&o.TLS.InsecureSkipVerify, "insecure-skip-tls-verify", false, "do not verify etcd's certificates")
	fs.BoolVar(&o.AllowPlain, "insecure-transport", true, "use plain HTTP unless another TLS flag is given")
}

func replicasCommand() *cobra.Command {
	o := replicasOptions{output: newResultFlag()}
	cmd := command(&cobra.Command{
		Use:   "replicas",
		Short: "Infer how many members a cluster should have",
		Long: `Infer how many members a cluster should have: the bundle's nodes, or with --statefulset any etcd StatefulSet.
If etcd gives a member list, that is the answer. Otherwise it is the larger of what the Endpoints and
the volumes say. No evidence gives 0, and a look-up that fails is an error.`,
		Example: `  etcdpivot replicas --assets prod/admin
  etcdpivot replicas --kubeconfig ~/.kube/config -n db --statefulset etcd --service etcd --selector app=etcd \
      --cacert ca.crt --cert client.crt --key client.key -o json`,
	}, o.run, &o)
	cmd.MarkFlagsRequiredTogether("statefulset", "service", "selector")
	cmd.MarkFlagsRequiredTogether("cert", "key")
	return cmd
}

func (o *replicasOptions) run(cmd *cobra.Command, _ []string) error {
	if cmd.Flags().Changed("statefulset") {
		return o.countStatefulSet(cmd)
	}
	if name := firstGiven(cmd, "namespace", "port", "command-timeout", "cacert", "cert", "tls-server-name", "insecure-skip-tls-verify", "insecure-transport"); name != "" {
		return fail.Invalid.Errorf("--%s is for a StatefulSet; add --statefulset, --service and --selector, or leave it out", name)
	}
	return withCluster(cmd, o.join, func(cmd *cobra.Command, c *admin.Cluster) error {
		result, err := cluster.CountNodes(cmd.Context(), c, o.Kubeconfig)
		if err != nil {
			return err
		}
		return o.print(cmd, result)
	})
}

func (o *replicasOptions) countStatefulSet(cmd *cobra.Command) error {
	if name := firstGiven(cmd, "assets", "join"); name != "" {
		return fail.Invalid.Errorf("--%s is for etcdpivot's own nodes, and --statefulset for pods; give one of them", name)
	}
	result, err := cluster.CountStatefulSet(cmd.Context(), o.StatefulSetOptions)
	if err != nil {
		return err
	}
	return o.print(cmd, result)
}

// print keeps stdout to the bare number, and warns on stderr of what the count may have missed.
func (o *replicasOptions) print(cmd *cobra.Command, result replicas.Result) error {
	return write(cmd.OutOrStdout(), o.output, result, func(w io.Writer, r replicas.Result) {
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
