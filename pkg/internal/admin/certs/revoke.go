package certs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Revoke ends every certificate that has been issued under that name so far. It returns once the running members refuse them.
func Revoke(ctx context.Context, c *admin.Cluster, name string) error {
	o, err := c.Agents.Observe(ctx)
	if err != nil {
		return err
	}
	r, known := state.Revocation{Name: name, Until: fault.Now().UTC()}, false
	for _, consumer := range c.Consumers(ctx, o) {
		// The clock of the machine that issued it may be ahead of this one's.
		known = known || consumer.Name == name
		if consumer.Name == name && consumer.IssuedAt.After(r.Until) {
			r.Until = consumer.IssuedAt
		}
	}
	switch {
	case name == state.OwnClientName:
		c.Report.Warn(`the certificate that each host keeps for its own kube-apiserver is not affected; "etcdpivot apply --reissue" revokes that.`)
	case !known && (slices.Contains(o.State.ExpectedHosts(), name) || name == "admin"):
		return fail.Invalid.Errorf(`no consumer is known as %q; for a host's bundle run "etcdpivot apply --reissue", and for admin certificates pass --admin`, name)
	case !known:
		c.Report.Warn(fmt.Sprintf(`no member has seen a certificate for %q, so check the name with "etcdpivot certs status". It is revoked all the same.`, name))
	}
	return revoke(ctx, c, r)
}

// RevokeOtherAdmins is Revoke for every admin certificate but the bundle's own.
func RevokeOtherAdmins(ctx context.Context, c *admin.Cluster) error {
	if c.Bundle.HostName != "" {
		return fail.Denied.Errorf("revoking admin certificates takes the admin bundle; point --assets at it")
	}
	own, err := pki.ReadCert(c.Bundle.Admin().Cert)
	if err != nil {
		return fail.Invalid.Wrap(err)
	}
	return revoke(ctx, c, state.Revocation{Admin: true, Until: fault.Now().UTC(), Except: pki.KeyOf(own)})
}

func revoke(ctx context.Context, c *admin.Cluster, r state.Revocation) error {
	reply, err := c.Agents.Change(ctx, change.Of(change.Revoke(r)))
	if err != nil {
		return err
	}
	o, err := awaitHosts(ctx, c, "has yet to learn of the revocation", func(_ view.Observation, r *state.Report) bool {
		return r.EffectiveState().Version >= reply.State.Version && (r.Member == nil || r.Member.AccessVersion >= reply.State.Version)
	})
	if off := silentHosts(o); len(off) > 0 && err == nil {
		c.Report.Warn(strings.Join(off, ", ") + " does not answer. It learns of the revocation before it opens its client port again.")
	}
	return err
}

func silentHosts(o view.Observation) []string {
	return slices.DeleteFunc(o.State.ExpectedHosts(), func(name string) bool { return o.Host(name).Report != nil })
}

// hostCheck reports whether the host of that report has done its part.
type hostCheck func(view.Observation, *state.Report) bool

// awaitHosts returns the first observation in which every host of the cluster that answers is done.
// Lack says what is wrong with one that is not.
func awaitHosts(ctx context.Context, c *admin.Cluster, lack string, done hostCheck) (o view.Observation, err error) {
	began, usual := time.Now(), admin.HostTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, remote.TimeLeft(ctx, usual), fmt.Errorf("timed out after %s", usual))
	defer cancel()
	// The hosts are usually done within a moment, which is not worth a message.
	var said bool
	err = wake.Until(ctx, remote.PollInterval, func() (err error) {
		o, err = c.Agents.Observe(ctx)
		for _, name := range o.State.ExpectedHosts() {
			if r := o.Host(name).Report; r != nil && !done(o, r) {
				err = errors.New(strings.Join(append([]string{name + " " + lack}, r.Notes...), "; "))
			}
		}
		if err != nil && !said && time.Since(began) > admin.CallTimeout {
			said = true
			c.Report.Progress("Waiting: " + err.Error())
		}
		// An observation that was cut short lacks hosts that do answer.
		return cmp.Or(err, ctx.Err())
	})
	if err != nil {
		return o, fmt.Errorf("%w; mend that, and run this again", err)
	}
	return o, nil
}
