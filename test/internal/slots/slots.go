// Package slots bounds the clusters that the tests of one checkout run at once, across all test binaries.
//
// "go test -parallel" bounds only one package, whose last tests then leave the cores idle. With slots, several suites
// run in one "go test" and the machine is no busier than with one. A slot is a file lock, so it ends with its process.
package slots

import (
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// Need is how much of the machine a test takes.
type Need struct{ clusters, apiServers int }

var (
	// Sandbox is for a sandbox without Kubernetes.
	Sandbox = Need{clusters: 1}
	// Kubernetes is for a sandbox with kube-apiserver.
	Kubernetes = Need{clusters: 1, apiServers: 1}
	// Machines is for a site, whose kubelets and containerds cost about as much as a second sandbox.
	Machines = Need{clusters: 2, apiServers: 1}
)

// holders has the names of the tests in this process that hold slots.
var holders sync.Map

// Take waits for room, and keeps it until the test ends. A test that has room already, or whose parent has, gets no
// more, because tests that each wait for a second slot could wait for ever.
func Take(t testing.TB, need Need) {
	t.Helper()
	if holds(t.Name()) {
		return
	}
	dir := filepath.Join(programs.Root(), "bin", "test", "slots")
	cores, began := runtime.NumCPU(), time.Now()
	// Beyond one kube-apiserver for each core, members are starved into elections. This slot comes first, so that a
	// test that waits for it keeps no other test from starting.
	pool{dir: filepath.Join(dir, "apiservers"), size: cores}.take(t, need.apiServers)
	// Two busy clusters fill a core. Many tests only wait for a timer, though, and then a third fits.
	clusters := pool{dir: filepath.Join(dir, "clusters"), size: 2 * cores, spare: cores, idle: watchCores()}
	if need.apiServers == 0 {
		// These tests are many. They queue one at a time, so that the few with the scarcer slot are not left for last.
		line := clusters.lock(t, "line", syscall.LOCK_EX)
		defer line.Close()
	}
	clusters.take(t, need.clusters)
	// The time that "go test" prints for a test includes this.
	if waited := time.Since(began); waited > time.Second {
		t.Logf("The test waited %s for a slot.", waited.Round(time.Second))
	}
	holders.Store(t.Name(), true)
	t.Cleanup(func() { holders.Delete(t.Name()) })
}

func holds(test string) bool {
	if _, found := holders.Load(test); found {
		return true
	}
	last := strings.LastIndexByte(test, '/')
	return last >= 0 && holds(test[:last])
}
