package swap

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	self    = "cp-1"
	testTTL = 22 * time.Minute
)

// site is a fake host with its cluster's cordon, which expires as the leader would have it.
type site struct {
	t    *testing.T
	file state.File[state.GatewayReplacement]
	// small, migrating and dryRun are given to each run.
	small, migrating, dryRun bool

	cordon             *api.CordonStatus
	upToDate, down     bool
	turn               bool
	refusal, lostReply error
	failure, stuck     error
	// refusalEnds is zero if the refusal lasts.
	refusalEnds time.Time
	// after has what happens just after an action.
	after map[string]func()

	actions, said []string
}

func replacing(t *testing.T, name string, tell func(t *testing.T, s *site)) {
	t.Run(name, func(t *testing.T) {
		file := state.File[state.GatewayReplacement](filepath.Join(t.TempDir(), "gateway-replacement.json"))
		synctest.Test(t, func(t *testing.T) { tell(t, &site{t: t, file: file, after: map[string]func(){}}) })
	})
}

// run is one command with a --timeout of three hours.
func (s *site) run() (due bool, err error) {
	ctx, cancel := context.WithTimeoutCause(s.t.Context(), 3*time.Hour, errors.New("timed out"))
	defer cancel()
	s.actions, s.said = nil, nil
	r := replacement{
		Options: Options{DryRun: s.dryRun, Report: s}, name: self, host: s, file: s.file, ttl: testTTL, migrating: s.migrating,
	}
	if !s.small && !s.migrating {
		r.cordon = s
	}
	return r.run(ctx)
}

func (s *site) killAfter(action string) {
	s.t.Helper()
	s.after[action] = func() { panic("killed") }
	defer func() {
		delete(s.after, action)
		if recover() == nil {
			s.t.Fatalf("the run has ended without %q", action)
		}
	}()
	_, _ = s.run()
}

// wantRun runs the command, which must succeed with those actions and leave no journal.
func (s *site) wantRun(actions ...string) {
	s.t.Helper()
	if due, err := s.run(); err != nil || !due {
		s.t.Errorf("it gives %t and the error %v", due, err)
	}
	s.wantActions(actions...)
	s.wantJournal(false)
}

func (s *site) wantFailure(kind fail.Kind, says string) {
	s.t.Helper()
	if _, err := s.run(); !kind.Is(err) || !strings.Contains(err.Error(), says) {
		s.t.Errorf("got the %s error %v; want %s with %q", fail.KindOf(err), err, kind, says)
	}
}

func (s *site) wantActions(want ...string) {
	s.t.Helper()
	if !slices.Equal(s.actions, want) {
		s.t.Errorf("the actions are %q; want %q", s.actions, want)
	}
}

func (s *site) wantJournal(want bool) {
	s.t.Helper()
	if _, found, err := s.file.Read(); found != want || err != nil {
		s.t.Errorf("there is a journal: %t (%v)", found, err)
	}
}

func (s *site) wantSaid(text string) {
	s.t.Helper()
	if !strings.Contains(strings.Join(s.said, "\n"), text) {
		s.t.Errorf("it says %q; want %q", s.said, text)
	}
}

func (s *site) cordonByHand(host string, ttl time.Duration) {
	s.cordon = &api.CordonStatus{Host: host, Until: time.Now().Add(ttl).UTC()}
}

// leaveOldRun is what a replacement by the previous release leaves when it is killed with kube-apiserver stopped.
func (s *site) leaveOldRun() {
	s.down, s.turn = true, true
	if err := s.file.Write(state.GatewayReplacement{Manifest: "old"}); err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) did(action string) {
	s.actions = append(s.actions, action)
	time.Sleep(time.Second)
	if then := s.after[action]; then != nil {
		then()
	}
}

func (s *site) Warn(message string)     { s.said = append(s.said, "warning: "+message) }
func (s *site) Progress(message string) { s.said = append(s.said, message) }

func (s *site) Held(context.Context) (*api.CordonStatus, error) {
	if s.cordon != nil && time.Now().After(s.cordon.Until) {
		s.cordon = nil
	}
	return s.cordon, nil
}

func (s *site) Check(context.Context) error { return s.refusal }

func (s *site) Take(ctx context.Context, ttl time.Duration) (until time.Time, renewed bool, err error) {
	if s.refusal != nil && (s.refusalEnds.IsZero() || time.Now().Before(s.refusalEnds)) {
		return until, false, s.refusal
	}
	held, _ := s.Held(ctx)
	s.cordonByHand(self, ttl)
	until = s.cordon.Until
	s.did("cordon")
	return until, held != nil, s.lostReply
}

func (s *site) Release(context.Context) error {
	s.cordon = nil
	s.did("uncordon")
	return nil
}

func (s *site) planReplacement(context.Context) (state.GatewayReplacement, bool, error) {
	return state.GatewayReplacement{Manifest: "old"}, !s.upToDate, nil
}

func (s *site) inService(context.Context, state.GatewayReplacement) bool { return !s.down }

func (s *site) restart(_ context.Context, before state.GatewayReplacement) (failure, stuck error) {
	if stored, _, _ := s.file.Read(); stored.Manifest != "old" || before.Manifest != "old" {
		s.t.Errorf("the journal is %+v, and is passed as %+v", stored, before)
	}
	s.down = true
	s.did("stop")
	if s.stuck == nil {
		s.down, s.upToDate = false, s.failure == nil
		s.did("start")
	}
	return s.failure, s.stuck
}

func (s *site) releaseLeftoverTurn(context.Context) error {
	if s.turn {
		s.turn = false
		s.did("release the turn")
	}
	return nil
}

var errMemberDown = fail.Locked.Errorf("cp-1 cannot be spared while cp-3 does not answer")

func TestAReplacementHoldsTheCordon(t *testing.T) {
	replacing(t, "from before kube-apiserver stops until it runs again", func(_ *testing.T, s *site) {
		s.wantRun("cordon", "stop", "start", "uncordon")
	})
	replacing(t, "it waits while another host has it", func(t *testing.T, s *site) {
		s.cordonByHand("cp-2", time.Hour)
		began := time.Now()
		s.wantRun("cordon", "stop", "start", "uncordon")
		s.wantSaid("Waiting: cp-2 is cordoned until")
		if waited := time.Since(began); waited < time.Hour {
			t.Errorf("it has waited for only %s", waited)
		}
	})
	replacing(t, "and then while that host's member returns", func(_ *testing.T, s *site) {
		s.cordonByHand("cp-2", time.Hour)
		s.refusal, s.refusalEnds = errMemberDown, time.Now().Add(time.Hour+5*time.Second)
		s.wantRun("cordon", "stop", "start", "uncordon")
	})
	replacing(t, "a timeout names that host", func(_ *testing.T, s *site) {
		s.cordonByHand("cp-2", 24*time.Hour)
		s.wantFailure(fail.Failed, "timed out: cp-2 is cordoned")
		s.wantActions()
		s.wantJournal(false)
	})
	replacing(t, "it is refused while another member is down", func(_ *testing.T, s *site) {
		s.refusal = errMemberDown
		s.wantFailure(fail.Locked, "cp-3 does not answer")
		s.wantActions()
		s.wantJournal(false)
	})
	replacing(t, "a grant whose reply is lost is given back, and asked for again", func(_ *testing.T, s *site) {
		s.lostReply = errors.New("no reply")
		s.after["uncordon"] = func() { s.lostReply = nil }
		s.wantRun("cordon", "uncordon", "cordon", "stop", "start", "uncordon")
	})
	replacing(t, "it is given back once the old gateway runs again", func(_ *testing.T, s *site) {
		s.failure = errors.New("the new gateway does not listen")
		s.wantFailure(fail.Failed, "does not listen")
		s.wantActions("cordon", "stop", "start", "uncordon")
		s.wantJournal(false)
	})
	replacing(t, "it is kept while the host is out of service", func(_ *testing.T, s *site) {
		s.stuck = errors.New("kube-apiserver is not ready")
		s.wantFailure(fail.Failed, "not ready. This node stays cordoned until")
		s.wantActions("cordon", "stop")
		s.stuck = nil
		s.wantRun("cordon", "stop", "start", "uncordon")
	})
	replacing(t, "its early end is reported, and the next holder keeps it", func(_ *testing.T, s *site) {
		s.after["stop"] = func() { s.cordonByHand("cp-2", time.Hour) }
		s.wantRun("cordon", "stop", "start")
		s.wantSaid("warning: the cordon of cp-1 has ended before the replacement")
	})
}

func TestSomebodyElsesCordonOfTheHostStays(t *testing.T) {
	for _, ttl := range []time.Duration{time.Second, 2 * time.Hour} {
		replacing(t, "one for "+ttl.String()+" lasts for the longer of that and a replacement", func(t *testing.T, s *site) {
			s.cordonByHand(self, ttl)
			want := time.Now().Add(max(ttl, testTTL))
			s.wantRun("cordon", "stop", "start")
			s.wantSaid("cp-1 stays cordoned")
			if !s.cordon.Until.Equal(want) {
				t.Errorf("it lasts until %s; want %s", s.cordon.Until, want)
			}
		})
	}
	for _, action := range []string{"cordon", "stop", "start"} {
		replacing(t, "through a kill after "+action, func(_ *testing.T, s *site) {
			s.cordonByHand(self, time.Hour)
			s.killAfter(action)
			s.wantRun("cordon", "stop", "start")
		})
	}
	replacing(t, "one from the middle of the replacement", func(_ *testing.T, s *site) {
		s.after["stop"] = func() { s.cordonByHand(self, time.Hour) }
		s.wantRun("cordon", "stop", "start")
	})
	replacing(t, "one from between a kill and the rerun", func(_ *testing.T, s *site) {
		s.killAfter("stop")
		s.cordonByHand(self, time.Hour)
		s.wantRun("cordon", "stop", "start")
	})
}

func TestAReplacementGoesOnAfterAKill(t *testing.T) {
	for _, action := range []string{"cordon", "stop", "start", "uncordon"} {
		for _, pause := range []time.Duration{0, 2 * testTTL} {
			replacing(t, "after "+action+", "+pause.String()+" later", func(_ *testing.T, s *site) {
				s.killAfter(action)
				time.Sleep(pause)
				s.wantRun("cordon", "stop", "start", "uncordon")
			})
		}
	}
	replacing(t, "a host that is out of service comes back although another has the cordon", func(_ *testing.T, s *site) {
		s.killAfter("stop")
		s.cordonByHand("cp-2", time.Hour)
		s.wantRun("stop", "start")
		s.wantSaid("warning: cp-1 is out of service already")
	})
	replacing(t, "or although a member is down", func(_ *testing.T, s *site) {
		s.killAfter("stop")
		s.refusal = errMemberDown
		s.wantRun("stop", "start", "uncordon")
	})
	replacing(t, "a host that serves is not stopped without the cordon", func(_ *testing.T, s *site) {
		s.killAfter("cordon")
		s.refusal = errMemberDown
		s.wantFailure(fail.Locked, "cp-3 does not answer")
		s.wantActions("uncordon")
	})
}

func TestAReplacementWithoutACordon(t *testing.T) {
	replacing(t, "a cluster of one or two grants none", func(_ *testing.T, s *site) {
		s.small = true
		s.killAfter("stop")
		s.wantRun("stop", "start")
	})
	for name, given := range map[string]func(s *site){
		"a dry run": func(s *site) { s.turn = true },
		"a dry run beside another's cordon": func(s *site) {
			s.cordonByHand("cp-2", time.Hour)
			s.refusal = errMemberDown
		},
		"a dry run after a kill": (*site).leaveOldRun,
	} {
		replacing(t, name+" changes nothing", func(t *testing.T, s *site) {
			given(s)
			s.dryRun = true
			if due, err := s.run(); !due || err != nil {
				t.Errorf("it gives %t and the error %v", due, err)
			}
			s.wantActions()
			s.wantJournal(s.down)
		})
	}
	replacing(t, "a dry run is refused as a real one would be", func(_ *testing.T, s *site) {
		s.dryRun, s.refusal = true, errMemberDown
		s.wantFailure(fail.Locked, "cp-3 does not answer")
	})
}

func TestTheTurnOfThePreviousReleaseIsGivenUp(t *testing.T) {
	replacing(t, "once its replacement is finished", func(_ *testing.T, s *site) {
		s.leaveOldRun()
		s.wantRun("cordon", "stop", "start", "uncordon", "release the turn")
	})
	replacing(t, "even if an ejection has begun since", func(_ *testing.T, s *site) {
		s.leaveOldRun()
		s.migrating = true
		s.wantRun("stop", "start", "release the turn")
	})
	replacing(t, "by a run that finds the gateway up to date", func(t *testing.T, s *site) {
		s.turn, s.upToDate = true, true
		if due, err := s.run(); due || err != nil {
			t.Errorf("it gives %t and the error %v", due, err)
		}
		s.wantActions("release the turn")
	})
	replacing(t, "by a run that an ejection refuses", func(_ *testing.T, s *site) {
		s.turn, s.migrating = true, true
		s.wantFailure(fail.Unsafe, "being adopted or ejected")
		s.wantActions("release the turn")
	})
}
