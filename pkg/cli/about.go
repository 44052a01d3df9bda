package cli

import (
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"
	etcdversion "go.etcd.io/etcd/api/v3/version"

	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

type versions struct {
	Version  string `json:"version"`
	Etcd     string `json:"etcd"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func versionCommand() *cobra.Command {
	output := newOutputFlag("text", "json", "yaml")
	return command(&cobra.Command{
		Use: "version", Short: "Print the versions of etcdpivot and the etcd in it", Example: "  etcdpivot version -o json",
	}, func(cmd *cobra.Command, _ []string) error {
		v := versions{version.Version, etcdversion.Version, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
		return write(cmd.OutOrStdout(), output, v, func(w io.Writer, v versions) {
			fmt.Fprintf(w, "etcdpivot %s (etcd %s, %s, %s)\n", v.Version, v.Etcd, v.Go, v.Platform)
		})
	}, output)
}

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:       "completion bash|zsh|fish|powershell",
		Short:     "Print the completion script for a shell",
		Example:   "  source <(etcdpivot completion bash)",
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			default:
				return root.GenPowerShellCompletionWithDesc(out)
			}
		},
	}
}
