package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/migrate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

type adoptOptions struct {
	migrate.AdoptOptions
	output *outputFlag
}

func (o *adoptOptions) AddFlags(fs *pflag.FlagSet) {
	o.output.AddFlags(fs)
	fs.StringVar((*string)(&o.Out), "out", "", "the directory to write the config and the bundles to")
	fs.StringSliceVar(&o.Endpoints, "endpoints", nil, "the client `URLs` of one or more members (default $ETCDCTL_ENDPOINTS, then this host's etcd)")
	fs.StringVar(&o.Credentials.CA, "cacert", "", "the cluster's CA certificate (default $ETCDCTL_CACERT, then that of this host's etcd)")
	fs.StringVar(&o.Credentials.Own.Cert, "cert", "", "a client certificate (default $ETCDCTL_CERT, then that of this host's etcd)")
	fs.StringVar(&o.Credentials.Own.Key, "key", "", "that certificate's key (default $ETCDCTL_KEY)")
	fs.StringVar(&o.CAKey, "ca-key", "", "the CA's key (default the .key file beside its certificate)")
	fs.StringVar(&o.Name, "name", "", `the name to give the cluster (default "etcd")`)
	fs.BoolVar(&o.DryRun, "dry-run", false, "print the plan, and write nothing")
	require(fs, "out")
}

func adoptCommand() *cobra.Command {
	o := adoptOptions{output: newResultFlag()}
	cmd := command(&cobra.Command{
		Use:   "adopt --out DIR",
		Short: "Read a running stock etcd, and write the bundles that take it over",
		Long: "Read a running stock etcd 3.6 or 3.7, write a config and a bundle for each member, and print the plan.\n" +
			"It changes nothing in the cluster. Running it again keeps your edits to DIR/cluster.yaml.",
		Example: `  sudo etcdpivot adopt --out prod   # on a kubeadm node
  etcdpivot adopt --out prod --endpoints https://10.0.0.11:2379 \
    --cacert ca.pem --ca-key ca-key.pem --cert client.pem --key client-key.pem`,
	}, o.run, &o, new(timeoutFlag))
	cmd.MarkFlagsRequiredTogether("cert", "key")
	return cmd
}

func (o *adoptOptions) run(cmd *cobra.Command, _ []string) error {
	if o.Out == "" {
		return fail.Invalid.Errorf("--out is empty; name a directory")
	}
	if err := api.CheckJoinHost(o.Name); err != nil && o.Name != "" {
		return fail.Invalid.Errorf("--name: %q is not a host name; use letters, digits, dashes and dots", o.Name)
	}
	if endpoints := os.Getenv("ETCDCTL_ENDPOINTS"); len(o.Endpoints) == 0 && endpoints != "" {
		o.Endpoints = strings.Split(endpoints, ",")
	}
	creds := &o.Credentials
	creds.CA, creds.Own.Cert, creds.Own.Key = cmp.Or(creds.CA, os.Getenv("ETCDCTL_CACERT")), cmp.Or(creds.Own.Cert, os.Getenv("ETCDCTL_CERT")), cmp.Or(creds.Own.Key, os.Getenv("ETCDCTL_KEY"))
	plan, err := migrate.Adopt(cmd.Context(), o.AdoptOptions, console{cmd.ErrOrStderr()})
	if err != nil {
		return err
	}
	return write(cmd.OutOrStdout(), o.output, plan, o.planText)
}

func (o *adoptOptions) planText(w io.Writer, a *migrate.Adoption) {
	cfg := &a.Config
	fmt.Fprintf(w, "Cluster %s can be adopted. Copy each bundle to its node, and run \"etcdpivot install --assets BUNDLE\" there, in this order:\n\n", a.ClusterID)
	table := newTable(w)
	fmt.Fprintln(table, "NODE\tMEMBER\tETCD\tBUNDLE\tDATA")
	for _, n := range a.Nodes {
		data := "moves from " + cmp.Or(n.StockDataDir, "its place") + " to " + n.DataDir
		if n.Done {
			data = "taken over already"
		}
		if n.Leader {
			n.Name += " (leader)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", n.Name, n.MemberID, n.Version, n.Bundle, data)
	}
	_ = table.Flush()
	fmt.Fprintln(w, "\nOn each node, install stops kube-apiserver, swaps the member in place, and starts kube-apiserver on the gateway.")
	if cfg.Runtime == api.RuntimeStaticPod {
		fmt.Fprintf(w, "It needs the image %s there, and updates kubeadm-config on the last node.\n", cfg.Image)
	}
	fmt.Fprintln(w, a.Clients)

	fmt.Fprintln(w, "\nThese carry over, with the CA, the IDs, the revisions and the leases:")
	fmt.Fprintf(table, "  storage.quota\t%s\n  etcd.timing\t%s\n  maintenance.compaction.mode\t%s\n", cfg.Storage.Quota, cfg.Etcd.Timing, cfg.Maintenance.Compaction.Mode)
	fmt.Fprintf(table, "  ports\tclient %d, peer %d, metrics %d; new are agent %d and gateway %d\n", cfg.Ports.Client, cfg.Ports.Peer, cfg.Ports.Metrics, cfg.Ports.Agent, cfg.Ports.Gateway)
	fmt.Fprintf(table, "  clientPort.extraAddresses\t%v\n  clientPort.extraNames\t%v\n", cfg.ClientPort.ExtraAddresses, cfg.ClientPort.ExtraNames)
	for _, f := range etcdconfig.Flags(cfg) {
		fmt.Fprintf(table, "  --%s\t%s\n", f.Name, f.Value)
	}
	_ = table.Flush()
	if len(a.Dropped) > 0 {
		fmt.Fprintf(w, "These do not:\n  %s\n", strings.Join(a.Dropped, "\n  "))
	}

	if len(a.Nodes) == 1 {
		fmt.Fprintln(w, "\nWith one member, service pauses during the swap, so install needs --yes. Take a snapshot first.")
	} else {
		fmt.Fprintln(w, "\nUntil the last node is done, \"etcdpivot eject\" on a node puts it back as it was.")
	}
	fmt.Fprintf(w, "Afterwards, go back with \"etcdpivot eject --assets %[2]s --etcd-version %[1]s\", or with \"etcdpivot snapshot convert --etcd-version %[1]s\".\n", a.Etcd, o.Out.Admin())
	if o.DryRun {
		fmt.Fprintln(w, dryRunText)
	} else {
		fmt.Fprintf(w, "To change a setting first, edit %s and run this again. Keep %s safe: it holds the CA's key.\n", o.Out.Config(), o.Out.Admin())
	}
}
