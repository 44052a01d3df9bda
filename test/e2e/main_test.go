// Package e2e drives whole installs through pkg/sandbox, as another project's tests would.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

var raceBinary = flag.Bool("race-binary", false, "build etcdpivot with the race detector")

// binary is etcdpivot with its crash points, and etcdctl is upstream's.
var binary, etcdctl string

func TestMain(m *testing.M) {
	flag.Parse()
	var err error
	if *raceBinary {
		binary, err = programs.Etcdpivot("race", "-race", "-tags", "faults")
	} else {
		binary, err = programs.Etcdpivot("faults", "-tags", "faults")
	}
	if err == nil {
		etcdctl, err = programs.Stock("etcdctl")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}
