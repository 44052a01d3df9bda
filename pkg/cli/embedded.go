package cli

import (
	"os"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
)

// An agent starts its member by running its own program again. The main function of a program
// that imports this package would do its own work a second time, so the member runs before it.
func init() {
	if len(os.Args) > 1 && os.Args[1] == process.Command && !self.IsEtcdpivot() {
		os.Exit(Main(os.Args[1:], os.Stdout, os.Stderr))
	}
}
