package certs

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// RootOptions say which root replaces the present one, and how far to go.
type RootOptions struct {
	// CA is a supplied root. Without one, a new root is made.
	CA pki.Files
	// Out receives a new admin bundle, if the rotation is made with a host's bundle because the admin bundle is lost.
	Out string
	// PrepareOnly stops while both roots are accepted, so that the consumers can change over first.
	PrepareOnly bool
	// MayCutOff accepts that consumers lose their access.
	MayCutOff bool
}

// RootRotated is how far a rotation has come.
type RootRotated struct {
	Changed bool   `json:"changed"`
	Root    string `json:"root"`
	// Stage is empty once the rotation is finished.
	Stage api.RootRotation `json:"stage,omitempty"`
	// Consumers need a certificate from the new root.
	Consumers []string `json:"consumers,omitempty"`
	// Missed are the hosts that have none.
	Missed []string `json:"missed,omitempty"`
}

// rotation is one run of RotateRoot. Each of its steps can be repeated, so a run after a kill simply takes them all.
type rotation struct {
	*admin.Cluster
	RootOptions
	from *x509.Certificate
	to   pki.Pair
}

// RotateRoot has the hosts accept only a new root. If it misses a host, it returns the result beside the error.
func RotateRoot(ctx context.Context, t admin.Target, opts RootOptions) (*RootRotated, error) {
	c, err := admin.Connect(ctx, t)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	o, err := c.Agents.Observe(ctx)
	if err != nil {
		return nil, err
	}
	r := rotation{Cluster: c, RootOptions: opts}
	if err := r.chooseRoots(o.State); err != nil {
		return nil, err
	}
	result := &RootRotated{Root: state.Fingerprint(r.to.Cert().Raw)}
	if r.from.Equal(r.to.Cert()) {
		return result, nil
	}
	switched := o.State.Root == result.Root
	result.Consumers = cutOff(c.Consumers(ctx, o), result.Root)
	if len(result.Consumers) > 0 && !opts.MayCutOff && !opts.PrepareOnly && !switched {
		return nil, fail.Unsafe.Errorf("a new root would cut these consumers off: %s; pass --yes to accept that, or pass --prepare and issue them new certificates before you go on",
			strings.Join(result.Consumers, ", "))
	}
	before := o.State
	if o, err = r.prepare(ctx, o); err != nil {
		return nil, err
	}
	result.Stage = api.RotationPrepared
	if switched || !opts.PrepareOnly {
		if o, err = r.switchOver(ctx, result.Root); err != nil {
			return nil, err
		}
		result.Stage = api.RotationSwitched
	}
	result.Changed = !reflect.DeepEqual(before.Rotation, o.State.Rotation) || before.Root != o.State.Root
	result.Missed = silentHosts(o)
	if len(result.Missed) > 0 {
		return result, fmt.Errorf(`%s does not answer; when it is back run this again, or give it a new bundle with "etcdpivot apply --reissue"`, strings.Join(result.Missed, ", "))
	}
	return result, nil
}

// cutOff names the consumers that are connected with a certificate of another root, or whose newest valid one is of another root.
func cutOff(consumers []admin.Consumer, root string) (names []string) {
	consumers = slices.DeleteFunc(consumers, func(c admin.Consumer) bool { return c.State != admin.ConsumerValid })
	for i, c := range consumers {
		newest := i == len(consumers)-1 || consumers[i+1].Name != c.Name
		if c.Root != root && (newest || c.Connected) {
			names = append(names, c.Name)
		}
	}
	return slices.Compact(names)
}

// prepare returns once every host that answers accepts both roots, and presents both chains. The admin bundle then has the new root.
func (r *rotation) prepare(ctx context.Context, o view.Observation) (view.Observation, error) {
	if err := r.keepNewRoot(o.State); err != nil {
		return o, err
	}
	fault.Point("root-drawn")
	prepared := state.RootRotation{From: r.from.Raw, To: r.to.Cert().Raw}
	former := r.formerClient()
	defer former.Close()
	var late []agentapi.Contact
	for _, name := range o.State.ExpectedHosts() {
		// A host that has missed the switch trusts only the old root, and only the former admin certificate reaches it.
		client, at := r.Agents.Client, agentapi.Contact{Host: name, Where: o.Host(name).Address.String()}
		if addresses := o.State.Addresses(name); o.Host(name).Report == nil && len(addresses) > 0 {
			client, at.Where = former, addresses[0].String()
		}
		issuer, err := r.recertify(ctx, client.Via(at), o.State.Enrolment(name))
		if err != nil && client != former {
			return o, fmt.Errorf("%s: %w", name, err)
		} else if issuer != nil {
			prepared.Issuers = append(prepared.Issuers, *issuer)
		}
		if err == nil && client == former {
			late = append(late, at)
		}
	}
	// A consent that is still missing after consentDelay needs a person, whatever the timeout.
	patience := remote.Patience{Locked: consentDelay, Outage: consentDelay}
	reply, err := r.Agents.ChangeWith(ctx, change.Of(change.RotateRoot{Prepare: &prepared}), patience)
	if err != nil {
		return o, err
	}
	fault.Point("root-prepared")
	for _, at := range late {
		share := state.Fenced[state.ClusterState]{Fence: state.Fence{Cluster: reply.State.Cluster, Term: max(o.Term, reply.State.Term)}, Value: reply.State}
		if err := agentapi.ShareState.Send(ctx, former.Via(at), share); err != nil {
			return o, fmt.Errorf("%s: %w", at, err)
		}
	}
	if o, err = awaitHosts(ctx, r.Cluster, "is not ready for the new root", func(o view.Observation, report *state.Report) bool {
		answers := !slices.ContainsFunc(late, func(at agentapi.Contact) bool { return o.Host(at.Host).Report == nil })
		return answers && o.State.Rotation != nil && view.ReadyForRoot(o, o.Host(report.Name))
	}); err != nil {
		return o, err
	}
	return o, r.promoteNewRoot(o.State)
}

// recertify returns nil for an issuer that the new root has signed itself.
func (r *rotation) recertify(ctx context.Context, host rpc.Conn, e state.Enrolment) (*state.RecertifiedIssuer, error) {
	ctx, cancel := context.WithTimeout(ctx, admin.HostTimeout)
	defer cancel()
	chain, err := agentapi.Issuer.Call(ctx, host, rpc.None{})
	if err != nil {
		return nil, agentapi.StableError(err)
	}
	certs, err := x509.ParseCertificates(slices.Concat(chain...))
	for _, cert := range certs {
		if cert.CheckSignatureFrom(r.from) == nil {
			issuer, err := r.to.Recertify(cert, r.from, r.Bundle.Config().Name, e)
			return &issuer, err
		}
	}
	return nil, err
}

func (r *rotation) switchOver(ctx context.Context, root string) (o view.Observation, err error) {
	fault.Point("root-promoted")
	// The connections so far were made with the old admin certificate.
	r.Close()
	patience := remote.Patience{Locked: remote.TimeLeft(ctx, admin.HostTimeout), Outage: admin.HostTimeout}
	_, err = r.Agents.ChangeWith(ctx, change.Of(change.RotateRoot{Switch: root}), patience)
	if err != nil {
		return o, err
	}
	fault.Point("root-switched")
	return awaitHosts(ctx, r.Cluster, "still accepts the old root", func(o view.Observation, report *state.Report) bool {
		return slices.Equal(report.Trust.Accepts, []string{root}) && (report.Member == nil || report.Member.AccessVersion >= o.State.Version)
	})
}

// restartPatience is how long FinishRotation waits for the members' restarts if it has no timeout.
const restartPatience = 5 * time.Minute

// FinishRotation has the hosts stop presenting the old root's chain, once their members have been restarted, and
// deletes that root's key.
func FinishRotation(ctx context.Context, c *admin.Cluster) (changed bool, err error) {
	patience := remote.Patience{Locked: remote.TimeLeft(ctx, restartPatience), Outage: restartPatience}
	reply, err := c.Agents.ChangeWith(ctx, change.Of(change.RotateRoot{Finish: true}), patience)
	if err != nil {
		return false, err
	}
	fault.Point("root-finished")
	finished := func(_ view.Observation, r *state.Report) bool { return len(r.Trust.Presents) == 0 }
	if _, err = awaitHosts(ctx, c, "still presents the old chain", finished); err != nil {
		return reply.Changed, err
	}
	return reply.Changed, os.RemoveAll(string(c.Bundle.Former()))
}
