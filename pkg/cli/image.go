package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/image"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
)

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

func (o *imageSaveOptions) run(cmd *cobra.Command, _ []string) (err error) {
	if o.binary == "" {
		if o.binary, err = self.Binary(); err != nil {
			return err
		}
	}
	pack := func(w io.Writer) error { return image.Write(w, o.binary, api.DefaultImage()) }
	if o.out == "-" {
		if !o.output.isText() {
			return fail.Invalid.Errorf("--out - and -o json both need standard output; give --out a file")
		}
		return pack(cmd.OutOrStdout())
	}
	changed := atomicfile.Track(o.out)
	if err := atomicfile.Stream(o.out, atomicfile.Public, pack); err != nil {
		return err
	}
	type result struct {
		Changed bool   `json:"changed"`
		Image   string `json:"image"`
	}
	return write(cmd.OutOrStdout(), o.output, result{changed(), api.DefaultImage()}, func(w io.Writer, r result) { fmt.Fprintln(w, r.Image) })
}
