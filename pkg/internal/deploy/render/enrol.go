package render

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Enroller keeps a rendered directory in sync with a running cluster. With a host's bundle it does nothing.
type Enroller struct {
	admin *bundle.Bundle
	root  pki.Pair
}

// NewEnroller reads the root key of an admin bundle, and checks that it can issue certificates for the hosts of cfg.
func NewEnroller(b *bundle.Bundle, cfg *api.Cluster) (Enroller, error) {
	if b.HostName != "" {
		return Enroller{}, nil
	}
	root, err := b.LoadRoot(cfg)
	if err != nil {
		return Enroller{}, fmt.Errorf("%w; a change that enrols no host can be made with a node's bundle", err)
	}
	return Enroller{b, root}, nil
}

// out is the rendered directory. An admin bundle that was moved out of one, for example to /etc/etcdpivot, holds hosts/ itself.
func (e Enroller) out() Out {
	if parent := Out(filepath.Dir(string(e.admin.Dir))); parent.Admin() == e.admin.Dir {
		return parent
	}
	return Out(e.admin.Dir)
}

// WriteNewBundles writes a bundle for each node that is new or has a new issuer generation, and returns the bundles that it wrote.
func (e Enroller) WriteNewBundles(d state.ClusterState) (written []bundle.Dir, err error) {
	if e.admin == nil {
		return nil, nil
	}
	out, known := e.out(), e.admin.State
	for _, n := range d.Config.Nodes {
		// A bundle that was moved to its host is not missing, and must not be issued again.
		// One that joined by token has drawn its own keys.
		if e := d.Enrolment(n.Name); e.Key != "" || known.Wants(n.Name) && known.Enrolment(n.Name).IssuerGeneration == e.IssuerGeneration {
			continue
		}
		if err := out.WriteHost(e.root, d, n.Name); err != nil {
			return written, err
		}
		written = append(written, out.Host(n.Name))
	}
	return written, errors.Join(e.admin.StateFile().Write(d), e.admin.WriteConfig(d.Config))
}
