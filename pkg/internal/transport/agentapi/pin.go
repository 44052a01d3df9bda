package agentapi

import (
	"net/http"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// lineageHeader names the cluster that a call is meant for. Certificates cannot: two clusters may share a root and a name.
const lineageHeader = "Etcdpivot-Lineage"

// ClusterHeader is etcd's own, and names the cluster that a call between members is meant for.
// After a wipe, a recovery or a restore, a member of another cluster can answer at a peer's address.
const ClusterHeader = "X-Etcd-Cluster-ID"

// pinned names a cluster in a header of each call, once that cluster is known.
type pinned struct {
	next   http.RoundTripper
	header string
	id     func() api.ID
}

func (p pinned) RoundTrip(r *http.Request) (*http.Response, error) {
	if id := p.id(); id != 0 {
		r = r.Clone(r.Context())
		r.Header.Set(p.header, id.String())
	}
	return p.next.RoundTrip(r)
}

// CheckLineage refuses a call that is meant for another cluster than the host's own.
func CheckLineage(r *http.Request, own state.Identity) error {
	if meant := r.Header.Get(lineageHeader); meant != "" && own.Known() && meant != own.Lineage.String() {
		return fail.Unsafe.Errorf("it belongs to the cluster that was founded as %s, not as %s", own.Lineage, meant)
	}
	return nil
}
