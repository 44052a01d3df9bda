package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// Start starts a sandbox whose hosts run this etcdpivot.
func Start(ctx context.Context, opts sandbox.Options) (s *sandbox.Sandbox, err error) {
	if opts.Nodes < 1 {
		return nil, fail.Invalid.Errorf("--nodes is %d; write 1, 3 or 5", opts.Nodes)
	}
	// For a program that only imports the command line, the sandbox looks for etcdpivot by itself.
	if self.IsEtcdpivot() {
		if opts.Binary, err = self.Binary(); err != nil {
			return nil, err
		}
	}
	if s, err = sandbox.Start(ctx, opts); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return s, err
}

// Up starts a sandbox that outlives the command, and returns once its install is held or complete.
// If it does not get there, Up writes the ends of the hosts' logs to logs, and removes the sandbox.
func Up(ctx context.Context, opts sandbox.Options, logs io.Writer) error {
	if opts.Dir == "" {
		return fail.Invalid.Errorf("--dir is empty; name a new directory")
	}
	opts.Detach = true
	s, err := Start(ctx, opts)
	if err != nil {
		return err
	}
	switch stage := cmp.Or(opts.HoldAt, api.StageComplete); stage {
	case api.StageStartBootstrap:
	case api.StageHandOver:
		_, err = s.WaitFor(ctx, func(s api.Status) bool { return s.Is(api.ConditionNodesServing) })
	default:
		_, err = s.Wait(ctx, stage)
	}
	if err != nil {
		fmt.Fprint(logs, s.Tails())
		return errors.Join(err, s.Close())
	}
	return nil
}

// EachHost calls do for each of the named hosts, unless the sandbox lacks one of them.
func EachHost(s *sandbox.Sandbox, names []string, do func(*sandbox.Host) error) (err error) {
	for _, name := range names {
		if !s.Host(name).Address().IsValid() {
			return fail.Invalid.Errorf("the sandbox has no host %q; name %s, %s or a node such as cp-1",
				name, sandbox.ClientHost, api.BootstrapName)
		}
	}
	for _, name := range names {
		err = errors.Join(err, do(s.Host(name)))
	}
	return err
}

// StartHosts starts the etcdpivot of those hosts. A node that apply has added is given a host first.
// Without any name, it lets a held install go on.
func StartHosts(ctx context.Context, s *sandbox.Sandbox, names []string) error {
	if len(names) == 0 {
		return s.Resume(ctx)
	}
	for _, name := range names {
		h := s.Host(name)
		if cfg, err := api.ReadFile(bundle.Dir(h.Assets()).ConfigFile(), api.ForRunning); err == nil && !h.Address().IsValid() {
			node, _ := cfg.Node(name)
			if _, err := s.AddHost(name, node.Address); err != nil {
				return err
			}
		}
	}
	return EachHost(s, names, func(h *sandbox.Host) error {
		if s.Running(h.Name) {
			return nil
		}
		return h.Start()
	})
}

// Exec runs a program on a host with this process's standard streams, and returns its exit code.
// When ctx ends, the program is told to stop.
func Exec(ctx context.Context, s *sandbox.Sandbox, host string, args []string) (code int, err error) {
	if binary, err := self.Binary(); err == nil && args[0] == "etcdpivot" {
		args = append([]string{binary}, args[1:]...)
	}
	err = EachHost(s, []string{host}, func(h *sandbox.Host) error {
		p, err := h.Spawn(sandbox.Command{Args: args, Env: h.Env(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr})
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { _ = p.Signal(syscall.SIGTERM) })()
		code, err = p.Wait(context.WithoutCancel(ctx))
		return err
	})
	return code, err
}
