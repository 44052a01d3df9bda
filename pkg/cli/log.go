package cli

import (
	"io"
	"os/signal"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
)

// serviceLog sends klog's lines to a writer that never blocks or fails, so that a log collector that hangs
// or has gone cannot stop etcd. It returns that writer, for the member's own log.
func serviceLog(to io.Writer) io.Writer {
	signal.Ignore(syscall.SIGPIPE)
	log, flags := logsink.New(to), logsink.KlogFlags()
	_, _, _ = flags.Set("logtostderr", "false"), flags.Set("one_output", "true"), flags.Set("stderrthreshold", "FATAL")
	klog.SetOutput(log)
	return log
}
