package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/image"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
)

func imageCommand() *cobra.Command {
	var out, binary string
	save := &cobra.Command{
		Use:   "save --out FILE",
		Short: "Write an OCI archive of this binary, for nodes without a registry",
		Example: `  etcdpivot image save --out etcdpivot.tar
  ctr -n k8s.io images import etcdpivot.tar   # on each node`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if binary == "" {
				if binary, err = self.Binary(); err != nil {
					return err
				}
			}
			pack := func(w io.Writer) error { return image.Write(w, binary, api.DefaultImage()) }
			if out == "-" {
				return pack(cmd.OutOrStdout())
			}
			if err := atomicfile.Stream(out, atomicfile.Public, pack); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), api.DefaultImage())
			return nil
		},
	}
	save.Flags().StringVar(&out, "out", "", "the archive to write; - is standard output")
	save.Flags().StringVar(&binary, "binary", "", "pack this Linux build of the same version instead, such as one for another architecture")
	require(save, "out")
	return parent("image", "Make the container image", save)
}
