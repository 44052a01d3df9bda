package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/token"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// Applicant reaches a cluster with a token, from a machine that has no bundle yet.
type Applicant struct {
	// Waiting is told why the cluster has not answered so far.
	Waiting func(string)

	client   *agentapi.Client
	contacts []agentapi.Contact
	dir      bundle.Dir
}

// NewApplicant calls no host. The issuer is the token's, with the machine's own key.
func NewApplicant(t *token.Token, issuer pki.Pair, join []string) (*Applicant, error) {
	temporary, err := os.MkdirTemp("", "etcdpivot-join-")
	if err != nil {
		return nil, err
	}
	a := &Applicant{dir: bundle.Dir(temporary), contacts: agentapi.Contacts(state.ClusterState{}, slices.Concat(join, t.Join), "")}
	a.client = agentapi.NewClient(pki.Credentials{Cluster: pki.ClusterOf(issuer.Cert()), CA: a.dir.CAFile(), Own: a.dir.Host()}, t.Port, pki.AnyHost)
	_, err = a.dir.Host().Rotate(issuer, pki.Host(issuer.Host(), netip.Addr{}, pki.LeafLifetime))
	if err = cmp.Or(err, atomicfile.Write(a.dir.CAFile(), pki.EncodeCerts(t.Root), atomicfile.Public)); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// Close ends the connections, and deletes the certificate.
func (a *Applicant) Close() {
	a.client.Close()
	_ = os.RemoveAll(string(a.dir))
}

// Knock returns the cluster's state and where it answered, if the token can be used. It waits for a cluster that is not up yet.
func (a *Applicant) Knock(ctx context.Context) (state.ClusterState, string, error) {
	answer, err := a.ask(ctx, agentapi.Knock, state.Applicant{})
	// The token may name only hosts that do not lead, or that have left since.
	a.contacts = append(a.contacts, agentapi.Contacts(answer.Reply, nil, "")...)
	return answer.Reply, answer.From.Where, err
}

// Enrol returns the state that enrols the machine at that address. It is safe to repeat, because the cluster knows the machine by its key.
func (a *Applicant) Enrol(ctx context.Context, address netip.Addr) (state.ClusterState, error) {
	answer, err := a.ask(ctx, agentapi.Enrol, state.Applicant{Address: address})
	return answer.Reply, err
}

type applicantCall = rpc.Method[state.Applicant, state.ClusterState]

type applicantAnswer = agentapi.Answer[state.ClusterState]

func (a *Applicant) ask(ctx context.Context, call applicantCall, who state.Applicant) (answer applicantAnswer, err error) {
	say := func(reason error) { a.Waiting("Waiting for the cluster: " + reason.Error()) }
	err = wake.UntilSaying(ctx, time.Second, say, func() (err error) {
		answer, err = a.askOnce(ctx, call, who)
		if !fail.Failed.Is(err) {
			return wake.Final(err)
		}
		return err
	})
	if fail.Failed.Is(err) {
		return answer, fmt.Errorf("%w; check that the cluster runs, or name one of its hosts with --join", err)
	}
	return answer, err
}

// askOnce fails with fail.Failed if no agent has accepted or refused.
func (a *Applicant) askOnce(ctx context.Context, call applicantCall, who state.Applicant) (applicantAnswer, error) {
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	var unanswered agentapi.Unanswered
	var foreign error
	var ours bool
	for answer := range agentapi.AskAll(ctx, a.client, a.contacts, call, who) {
		// An agent ends the handshake with an alert if the token's root has been replaced.
		var refused *net.OpError
		switch err := answer.Err; {
		case err == nil, fail.Refusal(err), fail.Invalid.Is(err):
			return answer, err
		case pki.IsForeign(err), errors.As(err, &refused) && refused.Op == "remote error":
			foreign = fail.Denied.Errorf("the token is not for the cluster that answers at %s (%w); make one with that cluster's admin bundle", answer.From, err)
		}
		ours = ours || fail.NotYet.Is(answer.Err)
		unanswered.Add(answer.From, answer.Err)
	}
	// An address of the token may have passed to another cluster, so that alone refuses nothing while our own answers too.
	if foreign != nil && !ours {
		return applicantAnswer{}, foreign
	}
	return applicantAnswer{}, errors.New(cmp.Or(unanswered.String(), "the token has no address"))
}
