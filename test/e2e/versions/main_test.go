//go:build heavy

// Package versions runs this build beside the real previous release. See docs/design/versions.md.
package versions

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

var patience = flag.Duration("patience", 4*time.Minute, "when to give a sandbox up; no measure of speed, it only ends a test that hangs")

// release is the path of an etcdpivot binary.
type release string

var (
	previous, current release
	// previousSource is the previous release's tree.
	previousSource string
)

func TestMain(m *testing.M) {
	if os.Getenv(storeFrontVariable) != "" {
		exitOn(serveStoreFront())
	}
	flag.Parse()
	binary, err := programs.Etcdpivot("faults", "-tags", "faults")
	exitOn(err)
	previousSource, err = programs.PreviousRelease()
	exitOn(err)
	previous, current = release(filepath.Join(previousSource, "bin", "etcdpivot")), release(binary)
	m.Run()
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
