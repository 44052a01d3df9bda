package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/image"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
)

type imageSaveOptions struct{ out, binary string }

func (o *imageSaveOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.out, "out", "", "the archive to write; - is standard output")
	fs.StringVar(&o.binary, "binary", "", "pack this Linux build of the same version instead, such as one for another architecture")
	require(fs, "out")
}

func imageCommand() *cobra.Command {
	var o imageSaveOptions
	return parent("image", "Make the container image", command(&cobra.Command{
		Use:   "save --out FILE",
		Short: "Write an OCI archive of this binary, for nodes without a registry",
		Example: `  etcdpivot image save --out etcdpivot.tar
  ctr -n k8s.io images import etcdpivot.tar   # on each node`,
	}, o.run, &o))
}

func (o *imageSaveOptions) run(cmd *cobra.Command, _ []string) (err error) {
	if o.binary == "" {
		if o.binary, err = self.Binary(); err != nil {
			return err
		}
	}
	pack := func(w io.Writer) error { return image.Write(w, o.binary, api.DefaultImage()) }
	if o.out == "-" {
		return pack(cmd.OutOrStdout())
	}
	if err := atomicfile.Stream(o.out, atomicfile.Public, pack); err != nil {
		return err
	}
	fmt.Fprintln(cmd.OutOrStdout(), api.DefaultImage())
	return nil
}
