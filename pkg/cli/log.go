package cli

import (
	"io"
	"os/signal"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
)

// serviceLog is the log of a process that serves etcd, which a collector that hangs or has gone must not stop.
// It takes klog's lines, and is returned for those of the member.
func serviceLog(to io.Writer) io.Writer {
	signal.Ignore(syscall.SIGPIPE)
	log, flags := logsink.New(to), klogFlags()
	_, _, _ = flags.Set("logtostderr", "false"), flags.Set("one_output", "true"), flags.Set("stderrthreshold", "FATAL")
	klog.SetOutput(log)
	return log
}
