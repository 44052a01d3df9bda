package installer

import (
	"flag"
	"fmt"
	"os"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/server"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
)

// An agent starts its member by running its own program again. In a program that imports this package,
// main would then do its own work a second time, so the member runs here and exits before main is reached.
func init() {
	if len(os.Args) > 1 && os.Args[1] == process.Command && !self.IsEtcdpivot() {
		os.Exit(runMember(os.Args[2:]))
	}
}

// runMember returns the exit code of the member process. The agent passes its log verbosity in args.
func runMember(args []string) int {
	defer klog.Flush()
	flags := flag.NewFlagSet(process.Command, flag.ExitOnError)
	klog.InitFlags(flags)
	_ = flags.Parse(args)
	if err := server.Main(); err != nil {
		fmt.Fprintf(os.Stderr, "etcdpivot %s: %v\n", process.Command, err)
		return 1
	}
	return 0
}
