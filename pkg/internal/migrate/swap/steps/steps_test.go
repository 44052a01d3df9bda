package steps

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// story runs a subtest in which waiting takes no real time.
func story(t *testing.T, name string, from state.Runner, tell func(t *testing.T, f *fake)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { tell(t, newFake(t, from)) })
	})
}

func wantList[T comparable](t *testing.T, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("\n got %#v\nwant %#v", got, want)
	}
}

func wantError(t *testing.T, err error, kind fail.Kind, says ...string) {
	t.Helper()
	if !kind.Is(err) || slices.ContainsFunc(says, func(text string) bool { return !strings.Contains(err.Error(), text) }) {
		t.Errorf("got the %s error %v; want %s with %q", fail.KindOf(err), err, kind, says)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOrderOfActions(t *testing.T) {
	story(t, "the leader is adopted, and hands over to a member that is ours already", stock, func(t *testing.T, f *fake) {
		f.others[1].Ours = true
		must(t, f.run(ours))
		wantList(t, f.actions,
			"take the turn", "record Swapping", "stop kube-apiserver", "move leadership to cp-3",
			"stop Stock", "move to Etcdpivot", "start Etcdpivot",
			"start kube-apiserver on Etcdpivot", "tidy up for Etcdpivot", "record Etcdpivot", "release the turn")
	})
	story(t, "the first to be ejected leads before its kube-apiserver starts", ours, func(t *testing.T, f *fake) {
		must(t, f.run(stock))
		wantList(t, f.actions,
			"take the turn", "record Swapping", "stop kube-apiserver", "move leadership to cp-2",
			"stop Etcdpivot", "move to Stock", "start Stock", "move leadership to cp-1",
			"start kube-apiserver on Stock", "tidy up for Stock", "record Stock", "release the turn")
		wantList(t, f.steps, All...)
	})
	story(t, "a later one leaves leadership where it is", ours, func(t *testing.T, f *fake) {
		f.others[0].Ours, f.leader = false, "cp-2"
		must(t, f.run(stock))
		wantList(t, f.actions,
			"take the turn", "record Swapping", "stop kube-apiserver", "stop Etcdpivot", "move to Stock", "start Stock",
			"start kube-apiserver on Stock", "tidy up for Stock", "record Stock", "release the turn")
	})
	story(t, "a host that has arrived leaves another's turn alone", ours, func(t *testing.T, f *fake) {
		f.turn = "cp-2"
		must(t, f.run(ours))
		wantList(t, f.actions)
	})
}

func TestARefusalChangesNothing(t *testing.T) {
	for _, c := range []struct {
		says  string
		given func(f *fake)
	}{
		{"no quorum", func(f *fake) { f.failing["read"] = errors.New("no quorum") }},
		{"has been removed from the cluster", func(f *fake) { f.ownID = 9 }},
		{"a cluster of 1 cannot spare this node", func(f *fake) { f.others = nil }},
		{"a cluster of 2 cannot spare this node", func(f *fake) { f.others = f.others[:1] }},
		{"cp-3 is a learner", func(f *fake) { f.others[1].Learner = true }},
		{"cp-2 is not healthy (it is off)", func(f *fake) { f.others[0].Problem, f.mayPause = "it is off", true }},
	} {
		story(t, c.says, stock, func(t *testing.T, f *fake) {
			c.given(f)
			wantError(t, f.swap().CheckAhead(t.Context()), fail.Unsafe, c.says)
			wantError(t, f.run(ours), fail.Unsafe, c.says)
			wantList(t, f.actions)
		})
	}
	story(t, "a lone member is swapped once the pause is accepted", stock, func(t *testing.T, f *fake) {
		f.others, f.mayPause = nil, true
		must(t, f.run(ours))
		f.wantSettled(ours)
	})
}

func TestTheTurn(t *testing.T) {
	story(t, "the swap waits for it, although its holder is down", stock, func(t *testing.T, f *fake) {
		f.turn, f.others[0].Problem = "cp-2", "it is being swapped"
		must(t, f.swap().CheckAhead(t.Context()))
		began := time.Now()
		f.before = func(Step) {
			if f.turn == "cp-2" && time.Since(began) > 10*time.Minute {
				f.turn, f.others[0].Problem = "", ""
			}
		}
		must(t, f.run(ours))
		f.wantSettled(ours)
		wantList(t, f.said,
			"Waiting: cp-2 has the turn; if its command was interrupted, run it again there.",
			"Stopping Stock, and starting Etcdpivot.")
	})
	story(t, "a timeout names the node that was just quicker", stock, func(t *testing.T, f *fake) {
		f.before = func(step Step) {
			if step == TakeTurn {
				f.turn = "cp-2"
			}
		}
		wantError(t, f.run(ours), fail.NotYet, "timed out: cp-2 has the turn")
		wantList(t, f.actions)
	})
	story(t, "it is given up if the journal cannot be written", stock, func(t *testing.T, f *fake) {
		f.failing["record Swapping"] = errors.New("the disk is full")
		wantError(t, f.run(ours), fail.Failed, "the disk is full")
		wantList(t, f.actions, "take the turn", "release the turn")
	})
}

func TestTheFirstStockMemberNeedsAnEjectionThatEveryHostKnows(t *testing.T) {
	adoption := &state.Migration{}
	for _, c := range []struct {
		says  string
		given func(f *fake)
	}{
		{"cp-3 knows of no ejection", func(f *fake) { f.migrations = map[string]*state.Migration{"cp-3": nil} }},
		{"cp-1 knows of no ejection", func(f *fake) { f.migrations = map[string]*state.Migration{self: adoption} }},
		{"the agent on cp-2 does not answer", func(f *fake) { f.failing["ask cp-2"] = errors.New("no route") }},
	} {
		story(t, c.says, ours, func(t *testing.T, f *fake) {
			c.given(f)
			wantError(t, f.run(stock), fail.Unsafe, c.says, "with the admin bundle")
			wantList(t, f.actions, "take the turn", "release the turn")
		})
	}
	story(t, "a half-done adoption is undone without one", ours, func(t *testing.T, f *fake) {
		f.migrations, f.others[1].Ours = map[string]*state.Migration{self: adoption, "cp-2": adoption}, false
		must(t, f.run(stock))
		f.wantSettled(stock)
	})
	story(t, "so is that of the last node, while it has the turn", stock, func(t *testing.T, f *fake) {
		f.migrations = map[string]*state.Migration{self: adoption, "cp-2": adoption, "cp-3": adoption}
		f.others[0].Ours, f.others[1].Ours = true, true
		f.kill(ours, func(step Step) bool { return step == ClearJournal })
		must(t, f.run(stock))
		f.wantSettled(stock)
	})
	story(t, "the host's own agent may be down", ours, func(t *testing.T, f *fake) {
		f.running, f.leader, f.failing["ask cp-1"] = "", "cp-2", errors.New("refused")
		must(t, f.run(stock))
		f.wantSettled(stock)
	})
}

func TestAFailureIsUndone(t *testing.T) {
	story(t, "the trial fails", stock, func(t *testing.T, f *fake) {
		f.broken[ours], f.leader = true, "cp-2"
		wantError(t, f.run(ours), fail.Failed, "the member does not serve under Etcdpivot: rolloutTimeout (1m) has passed: "+
			"no answer; its agent says: its disk is full. The member runs as it did before")
		wantList(t, f.actions,
			"take the turn", "record Swapping", "stop kube-apiserver", "stop Stock", "move to Etcdpivot", "start Etcdpivot",
			"stop Etcdpivot", "move to Stock", "start Stock",
			"start kube-apiserver on Stock", "tidy up for Stock", "record Stock", "release the turn")
	})
	story(t, "another member dies while kube-apiserver stops", stock, func(t *testing.T, f *fake) {
		f.before = func(step Step) {
			if step == CheckAgain {
				f.others[0].Problem = "it is off"
			}
		}
		wantError(t, f.run(ours), fail.Unsafe, "cp-2 is not healthy", "runs as it did before")
		f.wantSettled(stock)
		if slices.Contains(f.actions, "stop Stock") {
			t.Errorf("the member was stopped: %q", f.actions)
		}
	})
	for _, action := range []string{
		"stop kube-apiserver", "move leadership to cp-2", "stop Stock", "move to Etcdpivot", "start Etcdpivot",
	} {
		story(t, "it cannot "+action, stock, func(t *testing.T, f *fake) {
			f.failing[action] = errors.New("refused")
			wantError(t, f.run(ours), fail.Failed, "refused. The member runs as it did before")
			f.wantSettled(stock)
		})
	}
}

func TestAMemberThatDoesNotServe(t *testing.T) {
	failAtSecondCheck := func(f *fake, also func()) {
		f.leader = "cp-3"
		f.before = func(step Step) {
			if step == CheckAgain {
				f.broken[stock] = true
				also()
			}
		}
	}
	story(t, "is swapped while the others are a quorum", stock, func(t *testing.T, f *fake) {
		failAtSecondCheck(f, func() {})
		must(t, f.run(ours))
		f.wantSettled(ours)
	})
	story(t, "is swapped while there is no quorum to lose", stock, func(t *testing.T, f *fake) {
		failAtSecondCheck(f, func() { f.failing["read"] = errors.New("no quorum") })
		_ = f.run(ours)
		if f.machine != settled(ours) {
			t.Errorf("the host is %+v", f.machine)
		}
	})
	story(t, "keeps running while the quorum needs its vote", stock, func(t *testing.T, f *fake) {
		failAtSecondCheck(f, func() { f.others[0].Problem = "it is off" })
		wantError(t, f.run(ours), fail.Failed, "cp-2 is not healthy")
		if slices.Contains(f.actions, "stop Stock") {
			t.Errorf("the member was stopped: %q", f.actions)
		}
	})
}

func TestTheTurnIsKeptUntilTheHostServesAgain(t *testing.T) {
	for _, c := range []struct {
		says  string
		given func(f *fake)
	}{
		{"It could not be put back either", func(f *fake) { f.broken[ours], f.broken[stock] = true, true }},
		{"the member serves, but not ready", func(f *fake) {
			f.failing["start kube-apiserver on Etcdpivot"] = errors.New("not ready")
		}},
		{"the member serves, but the disk is full", func(f *fake) {
			f.failing["record Etcdpivot"] = errors.New("the disk is full")
		}},
		{"this node still has the turn", func(f *fake) { f.failing["release the turn"] = errors.New("no answer") }},
	} {
		story(t, c.says, stock, func(t *testing.T, f *fake) {
			c.given(f)
			wantError(t, f.run(ours), fail.Failed, c.says, "run this again")
			if f.turn != self {
				t.Errorf("the turn is %q", f.turn)
			}
			clear(f.broken)
			clear(f.failing)
			must(t, f.run(ours))
			f.wantSettled(ours)
		})
	}
}

// afterEachKill calls rerun for each step before which a command can be killed, in both directions.
// If trialFails, that includes the steps of putting the member back.
func afterEachKill(t *testing.T, trialFails bool, rerun func(t *testing.T, f *fake, from, to state.Runner)) {
	for _, to := range []state.Runner{ours, stock} {
		for steps, killed := 0, true; killed; steps++ {
			story(t, fmt.Sprintf("to %s, killed after %d steps", to, steps), opposite(to), func(t *testing.T, f *fake) {
				f.broken[to] = trialFails
				killed = f.kill(to, func(Step) bool { return len(f.steps) == steps })
				clear(f.broken)
				rerun(t, f, opposite(to), to)
			})
		}
	}
}

func TestTheSameCommandGoesOnAfterAKill(t *testing.T) {
	for _, trialFails := range []bool{false, true} {
		afterEachKill(t, trialFails, func(t *testing.T, f *fake, _, to state.Runner) {
			must(t, f.run(to))
			f.wantSettled(to)
		})
	}
}

func TestTheOppositeCommandGoesOnAfterAKill(t *testing.T) {
	for _, trialFails := range []bool{false, true} {
		afterEachKill(t, trialFails, func(t *testing.T, f *fake, from, _ state.Runner) {
			must(t, f.run(from))
			f.wantSettled(from)
		})
	}
}

// The fake fails the test if the member is stopped while this host does not have the turn.
func TestARerunWhoseTrialFailsStopsNoMemberOutOfTurn(t *testing.T) {
	afterEachKill(t, false, func(t *testing.T, f *fake, from, to state.Runner) {
		finished := f.journal == to
		f.broken[to] = !finished
		if err := f.run(to); finished {
			must(t, err)
			f.wantSettled(to)
		} else {
			wantError(t, err, fail.Failed, "The member runs as it did before")
			f.wantSettled(from)
		}
	})
}

func TestNoCheckKeepsARerunFromStartingTheMember(t *testing.T) {
	story(t, "a second member has died", stock, func(t *testing.T, f *fake) {
		f.kill(ours, func(step Step) bool { return step == MoveData })
		f.others[0].Problem = "it is off"
		must(t, f.run(ours))
		f.wantSettled(ours)
	})
}
