package outside

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/anishathalye/porcupine"
	"go.etcd.io/etcd/tests/v3/robustness/model"
	"go.etcd.io/etcd/tests/v3/robustness/report"
	"go.etcd.io/etcd/tests/v3/robustness/traffic"
	"go.etcd.io/etcd/tests/v3/robustness/validate"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

var (
	seeds     = flag.Uint64("seeds", 2, "how many histories to record and validate")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history; each further one adds 1")
)

// history is what the clients saw, beside what the members stored.
type history struct {
	clients []report.ClientReport
	log     persisted
	used    fastPaths
}

// TestRobustness runs one seed at a time, because etcd's model keeps its deadline in a global variable.
func TestRobustness(t *testing.T) {
	var total evidence
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			h := newHistory(t, seed)
			var own evidence
			own.add(h)
			total.add(h)
			t.Logf("%+v", own)
			must(t, errors.Join(own.sufficient(), passedEveryCheck(h.validate(logger(t)))))
			if seed == *firstSeed {
				h.failsWhenDoctored(t)
			}
		})
	}
	t.Logf("in %d histories: %+v", *seeds, total)
}

func logger(t *testing.T) *zap.Logger { return zaptest.NewLogger(t, zaptest.Level(zap.WarnLevel)) }

func newHistory(t *testing.T, seed uint64) (h history) {
	ctx := patient(t)
	s := sandbox.StartT(t, sandbox.Options{Binary: binary, NoKube: true, HoldAt: api.StageScaleUp, Configure: func(cfg *api.Cluster) {
		cfg.Backup.Enabled = new(false)
	}})
	_, err := s.Wait(ctx, api.StageScaleUp)
	must(t, err)
	// A node that joins from a snapshot lacks the start of the log, which the bootstrap member has.
	dataDirs := []string{keepLog(t, s.Bootstrap().DataDir())}
	var lastRevision int64
	h.clients, lastRevision = record(ctx, t, s, schedule{s, t, ctx, rand.New(rand.NewPCG(seed, 0)), &h.used}.run)

	for _, host := range s.Nodes() {
		must(t, host.Kill())
		dataDirs = append(dataDirs, host.DataDir())
	}
	// This fails unless the members together hold every entry from index 1 on.
	log, err := report.PersistedRequests(logger(t), dataDirs)
	must(t, err)
	h.log = interpret(log)
	if at := modRevision(h.log.final, lastKey); at != lastRevision {
		t.Fatalf("replaying the log on an empty store puts the last write at revision %d, but etcd put it at %d", at, lastRevision)
	}
	return h
}

// keepLog returns a data directory with a hard link to the first file of that one's log. The link sees every later
// entry, and outlasts the erasure after the hand-over.
func keepLog(t *testing.T, dataDir string) string {
	const first = "member/wal/0000000000000000-0000000000000000.wal"
	kept := t.TempDir()
	must(t, os.MkdirAll(filepath.Dir(filepath.Join(kept, first)), 0o700))
	must(t, os.Link(filepath.Join(dataDir, first), filepath.Join(kept, first)))
	return kept
}

func (h history) validate(log *zap.Logger) validate.RobustnessResult {
	config := validate.Config{ExpectRevisionUnique: traffic.Kubernetes.ExpectUniqueRevision()}
	return validate.ValidateAndReturnVisualize(log, config, append(h.unrecordedClients(), h.clients...), h.log.requests, *patience)
}

// unrecordedClients accounts for the revisions that etcdpivot made itself. Each of its writes becomes a client of its own,
// which may have acted at any time but got the revision that the log gives it.
func (h history) unrecordedClients() (reports []report.ClientReport) {
	var id int
	var end int64
	for _, client := range h.clients {
		for _, op := range client.KeyValue {
			id, end = max(id, op.ClientId, client.ClientID), max(end, op.Return)
		}
	}
	add := func(op porcupine.Operation) {
		id++
		op.ClientId = id
		reports = append(reports, report.ClientReport{ClientID: id, KeyValue: []porcupine.Operation{op}})
	}
	// The validator wants a read at revision 1 as proof of an empty store, but etcdpivot may write before any client can
	// read. newHistory has that proof from the log.
	add(porcupine.Operation{
		Call: 1, Return: 2, Input: model.EtcdRequest{Type: model.Range, Range: &model.RangeRequest{RangeOptions: model.RangeOptions{Start: lastKey}}},
		Output: model.MaybeEtcdResponse{EtcdResponse: model.EtcdResponse{Revision: 1, Range: &model.RangeResponse{KVs: []model.KeyValue{}}}},
	})
	for _, write := range h.log.own {
		add(porcupine.Operation{Call: 3, Return: end + 1, Input: write.request, Output: model.MaybeEtcdResponse{Persisted: true, PersistedRevision: write.revision}})
	}
	return reports
}

var errSkipped = errors.New("the check did not run")

// passedEveryCheck is stricter than the result's own Error, which accepts a check that was skipped.
func passedEveryCheck(r validate.RobustnessResult) (err error) {
	for name, check := range map[string]validate.Result{
		"assumptions": r.Assumptions, "linearization": r.Linearization.Result, "watch": r.Watch, "serializable": r.Serializable,
	} {
		if check.Status == validate.Unknown {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, errSkipped))
		} else if check.Status != validate.Success {
			err = errors.Join(err, fmt.Errorf("%s: %s", name, check))
		}
	}
	return err
}

// evidence counts what the checks had to work on. Each of them passes a history that has nothing of its kind.
type evidence struct {
	Operations, Failed, PastReads       int
	Watches, Events, ProgressNotices    int
	OwnWrites, GuardedWrites, FencedOut int
	fastPaths
}

func (e *evidence) add(h history) {
	e.FastRanges, e.ReplayedEvents = e.FastRanges+h.used.FastRanges, e.ReplayedEvents+h.used.ReplayedEvents
	e.OwnWrites, e.GuardedWrites, e.FencedOut = e.OwnWrites+len(h.log.own), e.GuardedWrites+h.log.guarded, e.FencedOut+h.log.fencedOut
	for _, client := range h.clients {
		for _, op := range client.KeyValue {
			if e.Operations++; op.Output.(model.MaybeEtcdResponse).Error != "" {
				e.Failed++
			} else if isPastRead(op) {
				e.PastReads++
			}
		}
		for _, watch := range client.Watch {
			e.Watches++
			for _, response := range watch.Responses {
				if e.Events += len(response.Events); response.IsProgressNotify {
					e.ProgressNotices++
				}
			}
		}
	}
}

func (e evidence) sufficient() error {
	if slices.Contains([]int{e.Operations - e.Failed, e.PastReads, e.Events, e.ProgressNotices, e.FastRanges, e.ReplayedEvents}, 0) {
		return fmt.Errorf("a check had nothing to work on: %+v", e)
	}
	return nil
}

// isPastRead reports whether op is an answered read at a given revision, which is what the serializable check looks at.
func isPastRead(op porcupine.Operation) bool {
	request, response := op.Input.(model.EtcdRequest), op.Output.(model.MaybeEtcdResponse)
	return request.Type == model.Range && request.Range.Revision != 0 && response.Range != nil
}
