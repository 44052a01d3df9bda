// Package e2e is the harness of the suites in test/e2e, which drive whole installs through pkg/sandbox as another
// project's tests would.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

var RaceBinary = flag.Bool("race-binary", false, "build etcdpivot with the race detector")

// Binary is etcdpivot with its crash points, and Etcdctl is upstream's.
var Binary, Etcdctl string

// Main is the TestMain of every suite.
func Main(m *testing.M) {
	flag.Parse()
	var err error
	if *RaceBinary {
		Binary, err = programs.Etcdpivot("race", "-race", "-tags", "faults")
	} else {
		Binary, err = programs.Etcdpivot("faults", "-tags", "faults")
	}
	if err == nil {
		Etcdctl, err = programs.Stock("etcdctl")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}
