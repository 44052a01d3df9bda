package rollout

import (
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestAPodThatServesTakesThePlaceOfTheOld(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		for _, image := range []string{"localhost/two", "localhost/three"} {
			next := h.try(old, image)
			time.Sleep(probation - 2*moment)
			if h.wantRunning(next, first, second); !next.Report().Switching {
				t.Fatal("the trial has ended early")
			}
			time.Sleep(3 * moment)
			h.wantRunning(next, next.Name)
			if got := next.Report(); got != (state.Pod{Revision: h.revision()}) || !old.ended.Load() {
				t.Fatalf("the state is %+v, and the old pod has ended: %t", got, old.ended.Load())
			}
			old = next
		}
	})
}

func TestAPodThatNeverStartsIsGivenUp(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		time.Sleep(timeout)
		h.prepare(old, "localhost/missing")
		time.Sleep(timeout - moment)
		if h.wantRunning(old, first, second); old.Switch() == nil {
			t.Fatal("the host was handed to nobody")
		}
		time.Sleep(2 * moment)
		h.wantGivenUp(old, "did not start")
	})
}

func TestAPodOfAnotherRevisionIsNotProven(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		h.prepare(old, "localhost/two")
		h.start(second, h.revision())
		if h.prepare(old, "localhost/three"); old.Report().Proven {
			t.Error("the earlier candidate passes for the later")
		}
	})
}

func TestConcurrentLockTestsDoNotProveAPodThatHasExited(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		h.prepare(old, "localhost/two")
		h.start(second, h.revision()).stop()
		var looks sync.WaitGroup
		for range 4 {
			looks.Go(func() {
				for range 500 {
					if old.Report().Proven {
						t.Error("it is proven")
						return
					}
				}
			})
		}
		looks.Wait()
	})
}

func TestAnIncompatibleEtcdNeverTakesOver(t *testing.T) {
	for name, c := range map[string]struct{ agreed, etcd, words string }{
		"older":                     {"3.7", "3.6.9", "is older"},
		"skipping":                  {"3.7", "3.9.0", "skips a minor"},
		"before a version is noted": {"", "3.4.0", "is older"},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, func(t *testing.T, h *host, old *pod) {
				check(t, h.bundle.RecordFile().Write(state.Record{Etcd: c.agreed}))
				h.prepare(old, "localhost/two")
				h.pretend(old, c.etcd)
				if old.Switch() == nil {
					t.Fatal("it got the host")
				}
				time.Sleep(moment)
				h.wantGivenUp(old, c.words)
			})
		})
	}
}

// pretend has a candidate with that etcd stand by, and do nothing more.
func (h *host) pretend(old *pod, etcd string) {
	check(h.t, old.candidateFile(second).Write(state.PodCandidate{Revision: h.revision(), Etcd: etcd}))
	// The lock cannot be taken while the old pod is testing it.
	synctest.Wait()
	lock, err := old.lock(second, syscall.LOCK_EX)
	if lock == nil {
		h.t.Fatalf("the candidate did not get its lock: %v", err)
	}
	h.t.Cleanup(func() { _ = lock.Close() })
}

func TestAPodThatIsNoLongerWantedGoesWithoutAFailure(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		image := h.config.Load().Image
		h.prepare(old, "localhost/two")
		next := h.start(second, h.revision())
		h.apply(image)
		time.Sleep(moment)
		if h.wantRunning(old, first); old.Report() != (state.Pod{Revision: old.Revision}) || !next.ended.Load() {
			t.Errorf("the state is %+v, and the candidate has ended: %t", old.Report(), next.ended.Load())
		}
	})
}

func TestAPodThatEndsOnTrialIsGivenUpAtOnce(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		h.try(old, "localhost/two").stop()
		time.Sleep(moment)
		h.wantGivenUp(old, "exited during its trial")

		t.Log("The kubelet restarts it once more, and it stays out.")
		if !h.start(second, h.revision()).ended.Load() {
			t.Error("it waits for another turn")
		}
	})
}

func TestAPodThatEndsBeforeItIsSeenOnTrialIsGivenUpAtOnce(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		h.prepare(old, "localhost/two")
		next := h.start(second, h.revision())
		old.lingers.Add(1)
		check(t, old.Switch())
		next.stop()
		old.lingers.Done()
		time.Sleep(moment)
		h.wantGivenUp(old, "exited during its trial")
	})
}

func TestAPodThatHangsBeforeItTakesOverIsGivenUp(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		h.prepare(old, "localhost/two")
		h.pretend(old, fault.EtcdVersion())
		check(t, old.Switch())
		time.Sleep(takeOverLimit + moment)
		h.wantGivenUp(old, "did not take over")
	})
}

func TestAPodThatServesOnlyIntermittentlyIsGivenUp(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		next := h.try(old, "localhost/two")
		for range timeout/(probation/2) + 1 {
			next.unready.Store(!next.unready.Load())
			time.Sleep(probation / 2)
		}
		h.wantGivenUp(old, "did not serve within 40s (no quorum)")
	})
}

func TestAPodThatWasGivenUpTakesNoStepWhileItStops(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		next := h.try(old, "localhost/two")
		next.unready.Store(true)
		next.lingers.Add(1)
		time.Sleep(timeout + moment)
		if err := next.Prepare(h.config.Load(), "cp-1"); err == nil || !next.Report().Switching {
			t.Errorf("it may replace the pod that is taking the host back (%v, %+v)", err, next.Report())
		}
		next.lingers.Done()
		time.Sleep(moment)
		h.wantGivenUp(old, "did not serve")
	})
}

func TestATrialBeginsAgainAfterALongPowerCut(t *testing.T) {
	for _, order := range [][]string{{first, second}, {second, first}} {
		t.Run(order[0]+" starts first", func(t *testing.T) {
			onHost(t, func(t *testing.T, h *host, old *pod) {
				next := h.try(old, "localhost/two")
				old.stop()
				next.stop()
				time.Sleep(2 * timeout)
				pods := map[string]*pod{first: old, second: next}
				for _, name := range order {
					pods[name] = h.start(name, pods[name].Revision)
					time.Sleep(probation / 2)
				}
				h.wantRunning(pods[second], first, second)
				time.Sleep(probation)
				h.wantRunning(pods[second], second)
			})
		})
	}
}

func TestAPodThatDoesNotComeBackFromARebootIsGivenUp(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		next := h.try(old, "localhost/two")
		old.stop()
		next.stop()
		old = h.start(first, old.Revision)
		time.Sleep(takeOverLimit + moment)
		h.wantGivenUp(old, "did not take over")
	})
}

func TestACandidateGetsItsTimeAgainAfterALongPowerCut(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		h.prepare(old, "localhost/two")
		old.stop()
		time.Sleep(2 * timeout)
		old = h.start(first, old.Revision)
		if h.start(second, h.revision()); !old.Report().Proven {
			t.Errorf("the state is %+v", old.Report())
		}
	})
}

func TestThereIsNoWayBackToAnEtcdThatTheClusterHasLeftBehind(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		next := h.try(old, "localhost/two")
		check(t, h.bundle.RecordFile().Write(state.Record{Etcd: "3.99"}))
		next.unready.Store(true)
		time.Sleep(timeout + moment)
		h.wantRunning(next, second)
	})
}

func TestTheRemainingPodTakesOver(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		h.prepare(old, "localhost/two")
		next := h.start(second, h.revision())
		check(t, os.Remove(old.manifest(first)))
		old.stop()
		time.Sleep(moment)
		if h.wantRunning(next, second); next.Report() != (state.Pod{Revision: next.Revision}) {
			t.Errorf("the state is %+v", next.Report())
		}
	})
}

func TestADamagedRecordLeavesOnePod(t *testing.T) {
	onHost(t, func(t *testing.T, h *host, old *pod) {
		next := h.try(old, "localhost/two")
		old.stop()
		check(t, os.WriteFile(string(old.recordFile()), []byte("{"), 0o644))
		time.Sleep(moment)
		h.wantRunning(next, second)
	})
}
