package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

type renderOptions struct {
	configPath, dir string
	output          *outputFlag
}

func (o *renderOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.configPath, "config", "", "the config, in YAML or JSON; - is standard input")
	fs.StringVar(&o.dir, "out", "", "the directory to write to")
	require(fs, "config", "out")
}

func renderCommand() *cobra.Command {
	o := renderOptions{output: newResultFlag()}
	return command(&cobra.Command{
		Use:     "render --config FILE --out DIR",
		Short:   "Validate a config, and write a bundle for the administrator and for each host",
		Long:    "Validate a config, and write a bundle for the administrator and for each host.\nA rerun keeps the keys that are there.",
		Example: "  etcdpivot render --config cluster.yaml --out prod",
	}, o.run, &o, o.output)
}

func (o *renderOptions) run(cmd *cobra.Command, _ []string) error {
	if o.dir == "" {
		return fail.Invalid.Errorf("--out is empty; name a directory")
	}
	file, err := readConfig(cmd, o.configPath, api.ForInstall)
	if err != nil {
		return err
	}
	out := render.Out(o.dir)
	bundles, err := cluster.Render(file, out, console{cmd.ErrOrStderr()})
	if err != nil {
		return err
	}
	return write(cmd.OutOrStdout(), o.output, bundles, func(w io.Writer, bundles cluster.Rendered) {
		renderedText(w, bundles.Config, out)
		if bundles.Founder != "" {
			fmt.Fprintf(w, "\n%s founds the cluster. To begin from a snapshot, run \"etcdpivot restore\" there before you install it.\n", bundles.Founder)
		}
	})
}

func renderedText(w io.Writer, cfg *api.Cluster, out render.Out) {
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintf(table, "%s\tkeep it safe: it holds the root key\n", out.Admin())
	for _, host := range cfg.Hosts() {
		fmt.Fprintf(table, "%s\tcopy it to that host, and run \"etcdpivot install\" there\n", out.Host(host.Name))
	}
	if len(cfg.Nodes) < cfg.Replicas {
		fmt.Fprintf(table, "(%d more nodes)\tthey join with a token from \"etcdpivot token create\"\n", cfg.Replicas-len(cfg.Nodes))
	}
	fmt.Fprintf(table, "%s\tfor kubeadm's ClusterConfiguration\n%s\tapply it once the API is up\n", out.Kubeadm(), out.RBAC())
	if cfg.Backup.CronJob.Schedule != "" {
		fmt.Fprintf(table, "%s\tapply it too, for backups away from the members\n%s\tand this, which can take snapshots of all the data\n", out.CronJob(), out.CronJobSecret())
	}
}

type imageSaveOptions struct {
	out, binary string
	output      *outputFlag
}

func (o *imageSaveOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.out, "out", "", "the archive to write; - is standard output")
	fs.StringVar(&o.binary, "binary", "", "pack this Linux build of the same version instead, such as one for another architecture")
	require(fs, "out")
}

func imageCommand() *cobra.Command {
	o := imageSaveOptions{output: newResultFlag()}
	return parent("image", "Make the container image", command(&cobra.Command{
		Use:   "save --out FILE",
		Short: "Write an OCI archive of this binary, for nodes without a registry",
		Example: `  etcdpivot image save --out etcdpivot.tar
  ctr -n k8s.io images import etcdpivot.tar   # on each node`,
	}, o.run, &o, o.output))
}

func (o *imageSaveOptions) run(cmd *cobra.Command, _ []string) error {
	if o.out == "-" {
		if !o.output.isText() {
			return fail.Invalid.Errorf("--out - and -o json both need standard output; give --out a file")
		}
		return cluster.WriteImage(cmd.OutOrStdout(), o.binary)
	}
	saved, err := cluster.SaveImage(o.out, o.binary)
	if err != nil {
		return err
	}
	return write(cmd.OutOrStdout(), o.output, saved, func(w io.Writer, saved cluster.SavedImage) { fmt.Fprintln(w, saved.Image) })
}
