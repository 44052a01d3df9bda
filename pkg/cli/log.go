package cli

import (
	"io"
	"log/slog"
	"os/signal"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
)

// serviceLog sends klog's lines to a writer that never blocks or fails, so that a log collector that hangs
// or has gone cannot stop etcd. It returns that writer, for the member's own log.
func serviceLog(to io.Writer) io.Writer {
	signal.Ignore(syscall.SIGPIPE)
	log, least := logsink.New(to), slog.LevelInfo
	// A view of the progress already shows what the routine lines would say.
	if _, isView := to.(*progress.View); isView && !klog.V(1).Enabled() {
		least = slog.LevelWarn
	}
	logsink.Install(log, least)
	return log
}
