// Command etcdpivot starts etcd on a temporary host, moves it onto the control-plane nodes, and keeps it healthy there.
package main

import (
	"os"
	_ "time/tzdata"

	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"

	"github.com/etcdpivot/etcdpivot/pkg/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr)) }

// gRPC has no buffer between 32 KiB and 1 MiB, and clears the whole of each that it hands out.
// A snapshot's messages are just over 32 KiB. The pool is the process's, so no library may set it.
func init() {
	if pool, err := mem.NewBinaryTieredBufferPool(8, 12, 14, 15, 16, 18, 20); err == nil {
		experimental.SetDefaultBufferPool(pool)
	}
}
