//go:build faults

package fault

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"google.golang.org/grpc/metadata"

	etcdversion "go.etcd.io/etcd/api/v3/version"
)

// Point kills the process if $ETCDPIVOT_CRASH_DIR holds a file of that name.
// Removing the file first makes the crash happen once, and tells the test that it did.
// The point that $ETCDPIVOT_CRASH_ALWAYS names kills it every time.
// A file pause-NAME holds the caller instead, and is renamed paused-NAME until the test removes it.
func Point(name string) {
	dir := os.Getenv("ETCDPIVOT_CRASH_DIR")
	if paused := filepath.Join(dir, "paused-"+name); dir != "" && os.Rename(filepath.Join(dir, "pause-"+name), paused) == nil {
		for _, err := os.Stat(paused); err == nil; _, err = os.Stat(paused) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	if name == os.Getenv("ETCDPIVOT_CRASH_ALWAYS") || dir != "" && os.Remove(filepath.Join(dir, name)) == nil {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		// A container's first process is immune to its own signal.
		os.Exit(128 + int(syscall.SIGKILL))
	}
}

// Now is the wall clock, shifted by $ETCDPIVOT_CLOCK_SKEW.
func Now() time.Time {
	skew, _ := time.ParseDuration(os.Getenv("ETCDPIVOT_CLOCK_SKEW"))
	return time.Now().Add(skew)
}

// EtcdVersion is $ETCDPIVOT_ETCD_VERSION, or else that of the embedded etcd.
func EtcdVersion() string { return cmp.Or(os.Getenv("ETCDPIVOT_ETCD_VERSION"), etcdversion.Version) }

// Allows reports whether the call has the gRPC metadata etcdpivot-allow.
func Allows(ctx context.Context) bool {
	return len(metadata.ValueFromIncomingContext(ctx, "etcdpivot-allow")) > 0
}

// Hasten divides the wait by $ETCDPIVOT_HASTE.
func Hasten(wait time.Duration) time.Duration {
	factor, _ := strconv.Atoi(os.Getenv("ETCDPIVOT_HASTE"))
	return wait / time.Duration(max(factor, 1))
}
