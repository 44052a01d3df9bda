package plan

import (
	"fmt"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// tooOld says why the host's release must not be given the cluster state, or returns nil.
func (o Observation) tooOld(h Host) error {
	if h.Report == nil {
		return nil
	}
	return o.State.CheckUnderstoodBy(h.Name, h.Report.Understands)
}

// CheckHostsUnderstand names every host that answers, and whose release lacks one of the features.
func (o Observation) CheckHostsUnderstand(features state.Features) error {
	var old []string
	var lacking state.Features
	for _, name := range o.State.ExpectedHosts() {
		if h := o.Host(name); o.ours(h) && len(features.Without(h.Report.Understands)) > 0 {
			old, lacking = append(old, name), append(lacking, features.Without(h.Report.Understands).Without(lacking)...)
		}
	}
	if len(old) == 0 {
		return nil
	}
	return fail.Unsafe.Errorf("%s can be used only once every host understands it, and the etcdpivot on %s does not; upgrade it first", lacking, strings.Join(old, ", "))
}

// riskOfNewFeatures lets a feature turn on only when every host says that it understands it.
// A host that is off may come back with any release, and a rollout may go back to the one before it.
func (o Observation) riskOfNewFeatures(to state.ClusterState) error {
	added := to.WithFeaturesListed().Features.Without(o.State.Features)
	if len(added) == 0 {
		return nil
	}
	if err := o.CheckHostsUnderstand(added); err != nil {
		return err
	}
	for _, name := range o.State.ExpectedHosts() {
		h := o.Host(name)
		if knownOld := h.Understood != nil && len(added.Without(*h.Understood)) > 0; !o.ours(h) && (!added.Urgent() || knownOld) {
			return fmt.Errorf("%s can be used only once every host understands it, and %s does not answer; bring it back, or replace it first", added, name)
		}
	}
	for _, g := range o.gateways() {
		if err := g.CheckUnderstands(added); err != nil {
			return err
		}
	}
	if o.State.Rollout != nil {
		return fmt.Errorf(`%s cannot be turned on while the rollout may still go back to %s; run "etcdpivot wait --for condition=UpToDate" first`, added, o.State.Rollout.From.Image)
	}
	return nil
}
