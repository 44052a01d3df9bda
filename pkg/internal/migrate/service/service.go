// Package service finds, stops, starts and edits the programs on this host that a swap deals with. Each is a static pod
// or a systemd unit. Every operation may be repeated, and a stopped program stays stopped through a reboot.
package service

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// PollInterval is how often a wait looks at a program. It is short, because a member may be down meanwhile.
const PollInterval = 20 * time.Millisecond

// Service is a program together with what keeps it running.
type Service interface {
	fmt.Stringer
	// Define writes the manifest or unit with write, and does not start it.
	Define(ctx context.Context, write func(path string) error) error
	// Defined reports whether the manifest or unit exists, running or not.
	Defined(ctx context.Context) bool
	// Start returns once the kubelet or systemd has been told.
	Start(ctx context.Context) error
	// Stop returns once the process has ended, after SIGTERM and its grace period.
	Stop(ctx context.Context) error
	Running(ctx context.Context) bool
	// Remove stops the program, and deletes its manifest or unit.
	Remove(ctx context.Context) error
}

// Of returns the service of a program of that kind.
func Of(p state.Program, kind Kind) Service {
	if p.Manifest != "" {
		return Pod{p.Manifest, kind}
	}
	return Unit(p.Unit)
}
