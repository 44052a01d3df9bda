package change

import (
	"cmp"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func init() {
	register[Cordon]("cordon")
	register[Uncordon]("uncordon")
}

// Cordon asks for the cluster's one lock for taking a host out of service, or renews it.
type Cordon struct {
	Host string        `json:"host"`
	TTL  time.Duration `json:"ttl"`
}

func (Cordon) scope() scope                         { return recorded }
func (c Cordon) describe(state.ClusterState) string { return c.Host + " is cordoned" }
func (c Cordon) apply(d *draft) error {
	o := d.o
	s, member := o.MemberOn(c.Host)
	switch {
	case !d.to.Keeps(c.Host) && !member:
		return d.errNoSuchHost(c.Host)
	case member && o.IsOnlyVoter(s) && d.to.Config.NodeCount() == 1:
		return fail.Unsafe.Errorf("%s is the only node, so switching it off pauses service; stop kube-apiserver first, and do without a cordon", c.Host)
	}
	d.to.Cordon = &state.Cordon{
		Host: c.Host, Serial: cmp.Or(d.to.CordonOf(c.Host), o.NextVersion(d.to).Version), Until: o.Now().Add(c.TTL).UTC(),
		Rejoins: plan.RejoinsCordoned(o, s),
	}
	return fail.Locked.Wrap(plan.RiskOfSwitchingOff(o, c.Host))
}

// Uncordon gives the named host's cordon back, if it has one.
type Uncordon string

func (Uncordon) scope() scope                            { return recorded }
func (host Uncordon) describe(state.ClusterState) string { return string(host) + " is uncordoned" }
func (host Uncordon) apply(d *draft) error {
	switch name := string(host); {
	case d.to.CordonOf(name) != 0:
		d.to.Cordon = nil
	case !d.to.Keeps(name):
		return d.errNoSuchHost(name)
	}
	return nil
}
