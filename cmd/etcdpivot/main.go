// Command etcdpivot starts etcd on a temporary host, moves it onto the control-plane nodes, and keeps it healthy there.
package main

import (
	"os"
	// Schedules may name a time zone, and the image holds no database of them.
	_ "time/tzdata"

	"github.com/etcdpivot/etcdpivot/pkg/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr)) }
