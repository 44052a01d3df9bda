package change

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func init() {
	register[Eject]("ejectTo")
	register[CancelEject]("cancelEject")
}

// Eject begins an ejection to stock etcd of that minor version.
type Eject string

func (Eject) scope() scope { return migrating }
func (minor Eject) describe(state.ClusterState) string {
	return "the cluster is being ejected to stock etcd " + string(minor)
}
func (minor Eject) apply(d *draft) error {
	if err := d.checkEveryMemberIsOurs(); err != nil {
		return err
	}
	o, begun := d.o, d.to.Migration
	switch changes := view.MembershipChanges(o); {
	case begun != nil && begun.Eject && begun.Etcd == string(minor):
		// The ejection must go on without a node that has died since it began.
		return nil
	case len(changes) > 0:
		return d.refuseForNow(fmt.Errorf("the membership is changing (%s); wait until that is done", strings.Join(changes, "; ")))
	case o.InDispute():
		return fail.Unsafe.Wrap(view.RiskInDispute(o))
	case d.to.Rotation != nil:
		return problem.FinishRotationFirst.New("the root is being replaced")
	case len(o.Store().Alarms) > 0:
		return problem.AlarmActive.New("the alarm %s is active", o.Store().Alarms[0].Kind)
	}
	// The members of an ejection that only changes its version, or of an adoption that has not ended, may be stock etcd already.
	if risk := riskOfReviving(o); risk != nil && begun == nil {
		return risk
	}
	d.to.Migration = &state.Migration{Eject: true, Etcd: string(minor)}
	for _, s := range o.MemberStates() {
		if volume := d.to.Config.VolumeOf(s.Name).Type; volume != api.VolumeHostPath {
			return fail.Unsafe.Errorf("the data of %s would go with its pod's %s volume; first replace the node by one with HostPath", s.Name, volume)
		}
		// No rule would tell etcd of the move, and the stock member would be refused at its new address.
		if n, _ := d.to.Config.Node(s.Name); n.Address.IsValid() && n.Address != s.Address {
			return fail.Unsafe.Errorf("%s is moving to %s; wait until that is done", s.Name, n.Address)
		}
		d.to.Migration.Members = append(d.to.Migration.Members, s.Member)
	}
	return fail.Unsafe.Wrap(plan.Risk(o, plan.UpdateState{To: d.to}))
}

// CancelEject ends an ejection that no node has acted on.
type CancelEject struct{ flag }

func (CancelEject) scope() scope                       { return migrating }
func (CancelEject) describe(state.ClusterState) string { return "the ejection is cancelled" }
func (CancelEject) apply(d *draft) error {
	if begun := d.to.Migration; begun != nil {
		// What is left is an adoption with nothing to take over. It waits for a node that is in the middle of its swap.
		d.to.Migration = &state.Migration{Etcd: begun.Etcd, Members: begun.Members}
	}
	return d.checkEveryMemberIsOurs()
}

func (d *draft) checkEveryMemberIsOurs() error {
	if err := d.requireAdmin("an ejection"); err != nil {
		return err
	}
	if s, out := d.o.FindMember(func(s view.MemberState) bool { return !s.Healthy || !s.Serving() || s.Busy() }); out {
		return d.refuseForNow(fmt.Errorf("every member must run etcdpivot and serve, but %w", d.o.Diagnose(s.Host)))
	}
	return nil
}

// ended is a credential that etcdpivot refuses, and that stock etcd would accept.
type ended struct{ id, what string }

// endedCredentials lists them. With all, it includes those that are yet to end.
func endedCredentials(o view.Observation, all bool) (list []ended) {
	d := o.State
	for _, r := range d.Revocations {
		what := fmt.Sprintf("the certificates of %q", r.Name)
		if r.Admin {
			what = "former admin certificates"
		}
		list = append(list, ended{what + " until " + r.Until.UTC().Format(time.RFC3339Nano), what})
	}
	for _, e := range d.Hosts {
		if all && e.Name == api.BootstrapName && !e.Gone {
			e = e.Revoked()
		}
		if e.IssuerGeneration > 1 {
			list = append(list, ended{fmt.Sprint(e.Name, " before generation ", e.IssuerGeneration), "a former bundle of " + e.Name})
		}
	}
	for _, r := range d.Retirements {
		if r.Revoked || all {
			list = append(list, ended{r.Key, r.String()})
		}
	}
	for _, t := range d.Tokens {
		if !t.Live(o.Now()) || all {
			list = append(list, ended{"token " + t.ID, "the token " + t.ID})
		}
	}
	return list
}

// riskOfReviving refuses an ejection that would let a revoked credential in again.
func riskOfReviving(o view.Observation) error {
	var revived []string
	for _, e := range endedCredentials(o, false) {
		if !slices.Contains(o.State.Outlived, e.id) {
			revived = append(revived, e.what)
		}
	}
	if len(revived) == 0 {
		return nil
	}
	return problem.WouldRevive.New("stock etcd knows of no revocation, and would accept %s again", strings.Join(revived, ", "))
}
