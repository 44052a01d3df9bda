//go:build versions

// Package versions runs this build beside the real first release. See docs/versions.md.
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
	first, current release
	// firstSource is the first release's tree.
	firstSource string
)

func TestMain(m *testing.M) {
	if os.Getenv(storeFrontVariable) != "" {
		exitOn(serveStoreFront())
	}
	flag.Parse()
	binary, err := programs.Etcdpivot("faults", "-tags", "faults")
	exitOn(err)
	firstSource, err = programs.FirstRelease()
	exitOn(err)
	first, current = release(filepath.Join(firstSource, "bin", "etcdpivot")), release(binary)
	m.Run()
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
