package gateway

import (
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

// A behaviour is a member's reply at some time since the fault began, or nil if it gives none.
type behaviour func(since time.Duration) *state.ProbeReply

var ours = state.Identity{Lineage: 1, ID: 1}

func healthy(time.Duration) *state.ProbeReply {
	return &state.ProbeReply{Cluster: ours, Fresh: true, HasLeader: true}
}

func silent(time.Duration) *state.ProbeReply { return nil }

func leaderless(time.Duration) *state.ProbeReply { return &state.ProbeReply{Cluster: ours} }

func behind(since time.Duration) *state.ProbeReply {
	return &state.ProbeReply{Cluster: ours, HasLeader: true, ProvedAgo: since}
}

func busy(since time.Duration) *state.ProbeReply { return behind(min(since, 3*time.Second)) }

func foreign(time.Duration) *state.ProbeReply {
	return &state.ProbeReply{Cluster: state.Identity{Lineage: 2, ID: 2}, Fresh: true, HasLeader: true}
}

func (b behaviour) until(seconds float64) behaviour {
	return func(since time.Duration) *state.ProbeReply {
		if since.Seconds() < seconds {
			return b(since)
		}
		return healthy(since)
	}
}

func TestWhenClientsLeaveTheirMember(t *testing.T) {
	for name, story := range map[string]struct {
		own, other  behaviour
		unreachable bool
		// gatewayFrozen is for how long the gateway does not run when the fault begins.
		gatewayFrozen time.Duration
		want          state.MoveReason
		after         float64
	}{
		"a short freeze":               {own: behaviour(silent).until(7), other: healthy},
		"a long freeze":                {own: silent, other: healthy, want: state.MoveFrozen, after: 7.5},
		"a frozen leader":              {own: silent, other: behaviour(leaderless).until(3), want: state.MoveFrozen, after: 7.5},
		"all freeze, and one wakes":    {own: silent, other: behaviour(silent).until(20), want: state.MoveFrozen, after: 22},
		"all freeze, and wake in turn": {own: behaviour(silent).until(21.5), other: behaviour(silent).until(20)},
		"it freezes with the gateway":  {own: behaviour(silent).until(25), other: healthy, gatewayFrozen: 20 * time.Second},
		"its machine is gone":          {own: silent, other: healthy, unreachable: true, want: state.MoveUnreachable, after: 1.5},
		"every machine is gone":        {own: silent, other: silent, unreachable: true},
		"a quick election":             {own: behaviour(leaderless).until(0.7), other: behaviour(leaderless).until(0.7)},
		"no leader anywhere":           {own: leaderless, other: leaderless, want: state.MoveLeaderless, after: 0.8},
		"its proofs take seconds":      {own: busy, other: healthy},
		"it passes no proof":           {own: behind, other: healthy, want: state.MoveBehind, after: 7.5},
		"no member passes a proof":     {own: behind, other: behind},
		"it is of another cluster now": {own: foreign, other: healthy, want: state.MoveOtherCluster, after: 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				own, other := &target{local: true}, &target{}
				r := &router{route: state.Route{Cluster: ours}, targets: map[netip.Addr]*target{{}: own, netip.IPv6Loopback(): other}}
				for _, member := range r.targets {
					member.timing, member.session = timing.Of(""), newSession(t.Context())
					r.recordProbe(member, *healthy(0), nil)
				}
				r.pick(t.Context())
				began := time.Now()
				time.Sleep(story.gatewayFrozen)
				var why state.MoveReason
				for why == "" && time.Since(began) < time.Minute {
					time.Sleep(reconcileInterval)
					for member, behaves := range map[*target]behaviour{own: story.own, other: story.other} {
						if reply := behaves(time.Since(began)); reply != nil {
							r.recordProbe(member, *reply, nil)
						}
						member.expire(r.clock.now())
					}
					own.unreachable = story.unreachable
					why = r.whyLeave(own, r.clock.now())
				}
				late := time.Since(began).Seconds() - story.after
				if why != story.want || why != "" && (late < 0 || late > 0.15) {
					t.Errorf("got %q after %s, want %q after %v s", why, time.Since(began), story.want, story.after)
				}
			})
		})
	}
}

func TestAMachineAnswersForAProcessThatIsFrozenOrGone(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	at := netip.MustParseAddrPort(l.Addr().String())
	if !machineAnswers(t.Context(), at, time.Minute) {
		t.Error("a port at which nobody accepts counts as no answer")
	}
	if _ = l.Close(); !machineAnswers(t.Context(), at, time.Minute) {
		t.Error("a refusal counts as no answer")
	}
}
