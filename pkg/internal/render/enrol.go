package render

import (
	"errors"
	"path/filepath"

	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
)

// Enroller keeps a rendered directory in step with a running cluster. That of a host's bundle does nothing.
type Enroller struct {
	admin *bundle.Bundle
	root  pki.Pair
}

// NewEnroller reads the root key of an admin bundle.
func NewEnroller(b *bundle.Bundle) (Enroller, error) {
	if b.HostName != "" {
		return Enroller{}, nil
	}
	root, err := b.Root().Load()
	if err != nil {
		return Enroller{}, fail.Invalid.Errorf("%w; put the root key back, or use a node's bundle for a change that enrols no host", err)
	}
	return Enroller{b, root}, nil
}

// Follow writes a bundle for each node that the admin bundle has not yet issued one of that edition for, and returns those.
func (e Enroller) Follow(d plan.Desired) (written []bundle.Dir, err error) {
	if e.admin == nil {
		return nil, nil
	}
	out, known := Out(filepath.Dir(string(e.admin.Dir))), e.admin.Desired
	for _, n := range d.Config.Nodes {
		// A bundle that was moved to its host is not missing, and must not be issued again.
		if known.Wants(n.Name) && known.Enrolment(n.Name).Edition == d.Enrolment(n.Name).Edition {
			continue
		}
		if err := out.WriteHost(e.root, d, n.Name); err != nil {
			return written, err
		}
		written = append(written, out.Host(n.Name))
	}
	return written, errors.Join(e.admin.DesiredFile().Write(d), e.admin.WriteConfig(d.Config))
}
