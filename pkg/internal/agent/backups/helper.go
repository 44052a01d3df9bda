package backups

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	// helperIdle is how long a helper waits for another read, once busyReads have come that close together. A restore from
	// another machine reads thousands of segments. Otherwise no helper stays, and the member is the agent's only child.
	helperIdle, busyReads = 5 * time.Second, 16
	// maxStuck bounds the helpers that have been killed, and that a hung file system keeps from exiting.
	maxStuck = 8
)

var errStuck = errors.New("its processes make no progress, and are stuck in the store; mend that file system, or change backup.store")

// helper keeps the store out of the agent's process. With a file open on a file system that hangs,
// the agent could neither exit nor start a member, whose exec would close that file.
type helper struct {
	log io.Writer

	mu sync.Mutex
	// shared takes the reads that come now. Killed are those of the present store that have yet to exit.
	shared *lease
	store  string
	// lastRead is when one last ended, and reads counts those since the last pause.
	lastRead time.Time
	reads    int
	killed   []*process.Process
}

// lease counts the calls that a process has under way.
type lease struct {
	*process.Process
	calls int
	idle  *time.Timer
}

// with runs a call that only reads. It does not wait for a process that is stuck, and gives the next call another.
func (h *helper) with(ctx context.Context, store string, call func(rpc.Conn) error) error {
	l, err := h.acquire(ctx, store)
	if err != nil {
		return err
	}
	err = call(l.Conn)
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.lastRead) > helperIdle {
		h.reads = 0
	}
	h.lastRead, h.reads = time.Now(), h.reads+1
	if h.shared == l && (ctx.Err() != nil || h.reads < busyReads) {
		h.shared = nil
	}
	l.calls--
	if l.calls == 0 && h.shared == l {
		l.idle.Reset(helperIdle)
	} else if l.calls == 0 {
		h.kill(l.Process)
	}
	return err
}

func (h *helper) acquire(ctx context.Context, store string) (*lease, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.shared == nil || exited(h.shared.Process) {
		p, err := h.spawnFor(ctx, store)
		if err != nil {
			return nil, err
		}
		l := &lease{Process: p}
		h.shared, l.idle = l, time.AfterFunc(helperIdle, func() { h.retire(l) })
	}
	h.shared.calls++
	return h.shared, nil
}

// spawnFor needs the lock, as kill does.
func (h *helper) spawnFor(ctx context.Context, store string) (*process.Process, error) {
	if h.killed = slices.DeleteFunc(h.killed, exited); h.store != store {
		h.store, h.killed = store, nil
	}
	if len(h.killed) >= maxStuck {
		return nil, errStuck
	}
	return process.SpawnSideJob(ctx, h.log)
}

func (h *helper) kill(p *process.Process) {
	p.KillNoWait()
	h.killed = append(h.killed, p)
}

// retire ends a process that has no call under way.
func (h *helper) retire(l *lease) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if l == nil || l.calls > 0 {
		return
	}
	l.idle.Stop()
	l.KillNoWait()
	if h.shared == l {
		h.shared = nil
	}
}

func (h *helper) close() {
	h.mu.Lock()
	l := h.shared
	h.mu.Unlock()
	h.retire(l)
}

func exited(p *process.Process) bool {
	select {
	case <-p.Exited():
		return true
	default:
		return false
	}
}

// isolated makes a call in a process of its own, which ends with the call. So does whatever it has left hanging.
func isolated[Req, Reply any](ctx context.Context, s *Store, limit time.Duration, m rpc.Method[Req, Reply], req Req) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	s.helper.mu.Lock()
	p, err := s.helper.spawnFor(ctx, s.Host.State().Config.Backup.Store)
	s.helper.mu.Unlock()
	if err != nil {
		return reply, err
	}
	defer func() {
		s.helper.mu.Lock()
		defer s.helper.mu.Unlock()
		s.helper.kill(p)
	}()
	return m.Call(ctx, p.Conn, req)
}
