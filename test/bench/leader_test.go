//go:build heavy

package bench

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/disk"
)

var calmFor = flag.Duration("calm-for", 30*time.Minute, "how long BenchmarkCalm keeps its load up")

// site is three members of either kind, and a kube-apiserver whose clients are all with the first.
type site struct {
	*rig
	stock bool
	disks map[string]*disk.Disk
}

func newSite(b *testing.B, stock, slowable bool) *site {
	s := &site{newRig(b, sandbox.Options{HoldAt: api.StageStartBootstrap, Configure: foundOnNode}), stock, map[string]*disk.Disk{}}
	for _, h := range s.Nodes() {
		if slowable {
			var err error
			s.disks[h.Name], err = disk.Mount(s.Sandbox, h.DataDir())
			s.must(err)
		}
	}
	if stock {
		s.startStockNodes()
		s.must(s.StartKubernetes(s.ctx, clientURLs(s.Nodes()[0])...))
		return s
	}
	s.must(s.Resume(s.ctx))
	s.healthy()
	return s
}

// leadFromAnotherNode returns a leader that has none of kube-apiserver's connections.
func (s *site) leadFromAnotherNode() *sandbox.Host {
	s.healthyIfOurs()
	next := s.Nodes()[1]
	if leader := s.leaderAmong(s.Nodes()); leader.Name != next.Name {
		_, err := s.etcd(leader).MoveLeader(s.ctx, s.statusOf(next).Header.MemberId)
		s.must(err)
	} else if !s.stock {
		s.b.Fatal("the gateway may have chosen " + next.Name)
	}
	return next
}

func (s *site) healthyIfOurs() {
	if !s.stock {
		s.healthy()
	}
}

// alternate returns the results of ours and of stock etcd.
func alternate[T any](run func(stock bool) T) (ours, stock []T) {
	for n := range *runs {
		if ours = append(ours, run(false)); n%*stockEvery == 0 {
			stock = append(stock, run(true))
		}
	}
	return ours, stock
}

func failed(r sandbox.LoadReport) float64  { return float64(r.Failed) }
func slowest(r sandbox.LoadReport) float64 { return r.Slowest.Seconds() }

func BenchmarkLeaderLoss(b *testing.B) {
	// The load has nine callers, each with at most one request in flight.
	for _, event := range []struct {
		name         string
		fail         func(*sandbox.Host) error
		failed, time float64
	}{
		{"the leader's process dies", (*sandbox.Host).Kill, 0, 0.1},
		{"the leader's machine vanishes", func(h *sandbox.Host) error { return errors.Join(h.Partition(), h.Kill()) }, 9, 0.3},
	} {
		ours, stock := alternate(func(stock bool) sandbox.LoadReport {
			s := newSite(b, stock, false)
			defer s.close()
			leader := s.leadFromAnotherNode()
			load := s.startLoad()
			s.must(event.fail(leader))
			return s.stopLoad(load)
		})
		o, s := collect(ours, failed), collect(stock, failed)
		figure(event.name+": failed requests", fmt.Sprintf("%s; stock %s", o, s), fmt.Sprint("≤ ", event.failed, " in every run"), slices.Max(o) <= event.failed)
		o, s = collect(ours, noticed), collect(stock, noticed)
		figure("those, with lost writes, missed events, cache restarts and fallbacks", fmt.Sprintf("%s; stock %s", o, s), "the same", slices.Max(o) <= event.failed)
		o, s = collect(ours, slowest), collect(stock, slowest)
		figure("slowest request, s", fmt.Sprintf("%s; stock %s", o, s), fmt.Sprint("≤ ", event.time, " × stock"), o.median() <= event.time*s.median())
	}
}

// medianBetween is that of the requests that began in that time. Eight in nine are writes.
func medianBetween(r sandbox.LoadReport, from, to time.Time) float64 {
	within := slices.DeleteFunc(slices.Clone(r.Requests), func(q sandbox.Request) bool { return q.Began.Before(from) || q.Began.After(to) })
	return collect(within, func(q sandbox.Request) float64 { return q.Took.Seconds() }).median()
}

func BenchmarkSlowDisk(b *testing.B) {
	const delay, span, limit = 200 * time.Millisecond, 5 * time.Second, 30 * time.Second
	type run struct{ failed, ratio, slowFor float64 }
	ours, stock := alternate(func(stock bool) (result run) {
		s := newSite(b, stock, true)
		defer s.close()
		leader := s.leadFromAnotherNode()
		load := s.startLoad()
		time.Sleep(span)
		began := time.Now()
		s.must(s.disks[leader.Name].SlowDown(delay))
		time.Sleep(limit)
		report, err := load.Stop(s.ctx)
		s.must(err)
		result = run{failed: failed(report), ratio: medianBetween(report, began.Add(limit-span), began.Add(limit)) / medianBetween(report, began.Add(-span), began)}
		for _, q := range report.Requests {
			if q.Took > 2*delay {
				result.slowFor = max(result.slowFor, q.Began.Add(q.Took).Sub(began).Seconds())
			}
		}
		return result
	})
	row := func(name string, value func(run) float64, target string, met func(samples) bool) {
		figure(name, fmt.Sprintf("%s; stock %s", collect(ours, value), collect(stock, value)), target, met(collect(ours, value)))
	}
	row("failed requests", func(r run) float64 { return r.failed }, "0 in every run", func(o samples) bool { return slices.Max(o) == 0 })
	row("the median request after 25 to 30 s, against that before", func(r run) float64 { return r.ratio }, "≤ 2", func(o samples) bool { return o.median() <= 2 })
	row("the end of the last slow request, s", func(r run) float64 { return r.slowFor }, "≤ 30", func(o samples) bool { return o.median() <= 30 })
}

// BenchmarkCalm runs both kinds at once, so each keeps the cores busy for the other.
func BenchmarkCalm(b *testing.B) {
	sites := []*site{newSite(b, false, false), newSite(b, true, false)}
	var elections, failures, requests [2]uint64
	var running sync.WaitGroup
	for i, s := range sites {
		defer s.close()
		s.ctx = b.Context()
		term := s.statusOf(s.leadFromAnotherNode()).RaftTerm
		running.Go(func() {
			// Each load is deleted, so that memory does not grow with the time.
			for began := time.Now(); time.Since(began) < *calmFor; {
				load := s.startLoad()
				time.Sleep(time.Minute)
				report := s.stopLoad(load)
				failures[i], requests[i] = failures[i]+uint64(report.Failed), requests[i]+uint64(len(report.Requests))
				_, err := s.etcd(s.Nodes()[0]).Delete(s.ctx, "/registry/configmaps/load-", clientv3.WithPrefix())
				s.must(err)
			}
			elections[i] = s.statusOf(s.Nodes()[0]).RaftTerm - term
		})
	}
	running.Wait()
	figure("failed requests", fmt.Sprintf("%d of %d; stock %d of %d", failures[0], requests[0], failures[1], requests[1]), "0", failures[0] == 0)
	figure("elections", fmt.Sprintf("%d; stock %d", elections[0], elections[1]), "≤ stock", elections[0] <= elections[1])
}
