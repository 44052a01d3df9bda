// Package server is the entry of the agent's child process, which becomes a member or a helper by the calls that it gets.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/helper"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/listen"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/member"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// Main is the agent's child process: a member, or a helper for one call. It returns when etcd stops or the agent is gone.
func Main() error {
	// A signal to the whole group must not end etcd before the agent has drained it.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	conn, err := net.FileConn(os.NewFile(3, "agent"))
	if err != nil {
		return fail.Invalid.Errorf("%s is run by the agent; use \"etcdpivot node\"", process.Command)
	}
	logsink.Install(os.Stderr, slog.LevelInfo)
	logsink.SetFormat(api.LogFormat(os.Getenv(process.LogFormatVar)))
	takeShare()
	ctx, exit := context.WithCancelCause(context.Background())
	server := http.Server{Handler: routes(exit), Protocols: process.PlainHTTP2(), ReadHeaderTimeout: -1}
	conns := listen.NewQueue(conn.LocalAddr())
	go conns.Push(&agentConn{Conn: conn, closed: sync.OnceFunc(func() { exit(nil) })})
	go func() { exit(server.Serve(conns)) }()

	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// FoundingIDs returns the IDs that a cluster founded with this token will have, so that they can be recorded beforehand.
func FoundingIDs(host process.Host, token string) (cluster, founder api.ID, err error) {
	return member.FoundingIDs(host, token)
}

func routes(exit context.CancelCauseFunc) *http.ServeMux {
	mux := http.NewServeMux()
	process.SetLogFormat.Accept(mux, func(_ context.Context, format api.LogFormat) error {
		logsink.SetFormat(format)
		return nil
	})
	process.Metrics.HandleStream(mux, writeMetrics)
	member.Route(mux, exit)
	helper.Route(mux)
	return mux
}

// agentConn ends the process with the connection, so that a member never outlives its agent.
type agentConn struct {
	net.Conn
	closed func()
}

func (c *agentConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func writeMetrics(_ context.Context, _ rpc.None, w http.ResponseWriter) error {
	families, err := prometheus.DefaultGatherer.Gather()
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return err
}
