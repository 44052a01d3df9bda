//go:build heavy

package stock

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

// fault is all that a seed decides. Both sides get the same.
type fault struct {
	description string
	shape       livedin.Shape
	homeLeads   bool
	onDisks     bool
	// timeout is that of the load's requests, if it is not kube-apiserver's.
	timeout time.Duration
	// run returns once the fault has ended, with the number of its own requests that failed.
	run func(*site) (failed int)
	// shows is a problem that status must list during the fault.
	shows api.ProblemCode
}

var kinds = []func(*fault, *rand.Rand){
	freezeOne, freezeAll, freezeLong, hangBriefly, floodOfRanges, floodOfPages, floodOfWrites,
	massDeletion, throttle, hogs, hangLong,
}

// draw takes the kinds in turn, so that any run of seeds covers them evenly.
func draw(seed uint64) fault {
	random := rand.New(rand.NewPCG(seed, seed))
	f := fault{shape: livedin.Small, homeLeads: random.IntN(2) == 0}
	kinds[seed%uint64(len(kinds))](&f, random)
	f.description += map[bool]string{true: "; the clients' member leads", false: "; the clients' member follows"}[f.homeLeads]
	return f
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(random.Int64N(int64(most-least)))).Round(10 * time.Millisecond)
}

type victims struct {
	name string
	of   func(*site) []*sandbox.Host
}

var (
	own     = victims{"the clients' member", func(s *site) []*sandbox.Host { return []*sandbox.Host{s.home} }}
	another = victims{"another member", func(s *site) []*sandbox.Host { return []*sandbox.Host{s.other} }}
	all     = victims{"every member", func(s *site) []*sandbox.Host { return s.Nodes() }}
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func freezeOne(f *fault, random *rand.Rand) {
	who, span := oneOf(random, own, own, another), between(random, 2*time.Second, 6*time.Second)
	f.description, f.run = fmt.Sprintf("%s freezes for %s", who.name, span), freezing(who, span)
}

// freezeLong outlasts the gateway's patience, with the timeout that kube-controller-manager gives a renewal of its lease.
func freezeLong(f *fault, random *rand.Rand) {
	span := between(random, 14*time.Second, 20*time.Second)
	f.description, f.run = fmt.Sprintf("%s freezes for %s, and requests time out after 5s", own.name, span), freezing(own, span)
	f.timeout = 5 * time.Second
}

func freezing(who victims, span time.Duration) func(*site) int {
	return func(s *site) int {
		s.each(who.of(s), (*sandbox.Host).Freeze)
		time.Sleep(span)
		s.each(who.of(s), (*sandbox.Host).Heal)
		return 0
	}
}

func freezeAll(f *fault, random *rand.Rand) {
	span, longer := between(random, 2*time.Second, 3500*time.Millisecond), between(random, 0, 2*time.Second)
	withGateway := random.IntN(2) == 0
	f.description = fmt.Sprintf("every member freezes for %s, and the clients' own for %s more (with its gateway: %t)", span, longer, withGateway)
	f.run = func(s *site) int {
		if s.each(s.Nodes(), (*sandbox.Host).Freeze); withGateway && !s.stock {
			s.Must(s.gateway.Signal(syscall.SIGSTOP))
			defer func() { s.Must(s.gateway.Signal(syscall.SIGCONT)) }()
		}
		time.Sleep(span)
		for _, h := range s.Nodes() {
			if h.Name != s.home.Name {
				s.Must(h.Heal())
			}
		}
		time.Sleep(longer)
		s.Must(s.home.Heal())
		return 0
	}
}

func hangBriefly(f *fault, random *rand.Rand) {
	hang(f, oneOf(random, own, own, another, all), between(random, 2*time.Second, 5*time.Second))
}

// hangLong spares two disks. If all hang for longer than etcd waits, both sides fail the same requests, give or take one.
func hangLong(f *fault, random *rand.Rand) {
	hang(f, own, between(random, 10*time.Second, 15*time.Second))
	f.shows = "DiskHangs"
}

func hang(f *fault, who victims, span time.Duration) {
	f.description, f.onDisks = fmt.Sprintf("the disk of %s hangs for %s", who.name, span), true
	f.run = func(s *site) int {
		s.each(who.of(s), func(h *sandbox.Host) error { return s.disks[h.Name].Hang() })
		time.Sleep(span)
		s.each(who.of(s), func(h *sandbox.Host) error { return s.disks[h.Name].Resume() })
		return 0
	}
}

func floodOfRanges(f *fault, random *rand.Rand) {
	flood(f, 4+random.IntN(9), "read all keys", func(s *site) livedin.Heavy { return s.db.LargeRanges(60 * api.MiB) })
}

func floodOfPages(f *fault, random *rand.Rand) {
	flood(f, 8+random.IntN(57), "read a first page", func(*site) livedin.Heavy { return livedin.FirstPages(livedin.Events) })
}

func floodOfWrites(f *fault, random *rand.Rand) {
	flood(f, 4+random.IntN(13), "write 1 MiB", func(*site) livedin.Heavy { return livedin.LargeWrites() })
}

func flood(f *fault, count int, what string, heavy func(*site) livedin.Heavy) {
	const span = 8 * time.Second
	f.description = fmt.Sprintf("%d clients %s in a loop for %s", count, what, span)
	f.run = func(s *site) int {
		var clients []*clientv3.Client
		for range count {
			clients = append(clients, s.client())
		}
		flood := livedin.StartFlood(s.Ctx, heavy(s), clients...)
		time.Sleep(span)
		report := flood.Stop()
		s.T.Log("the flood:", report)
		return report.Failed()
	}
}

func massDeletion(f *fault, random *rand.Rand) {
	withValues := random.IntN(2) == 0
	f.shape.Name, f.shape.ConfigMaps, f.shape.ConfigMapSize = "many-keys", 200_000, 16
	f.description = fmt.Sprintf("one request deletes %d keys (and returns their values: %t)", f.shape.ConfigMaps, withValues)
	f.run = func(s *site) int {
		options := []clientv3.OpOption{clientv3.WithPrefix()}
		if withValues {
			options = append(options, clientv3.WithPrevKV())
		}
		if _, err := s.client().Delete(s.Ctx, livedin.ConfigMaps, options...); err != nil {
			s.T.Log("the deletion:", err)
			return 1
		}
		return 0
	}
}

// throttle stops the processes for most of each period, as the kernel does with a cgroup that has used up its CPU quota.
func throttle(f *fault, random *rand.Rand) {
	const span, running = 10 * time.Second, 100 * time.Millisecond
	who, stopped := oneOf(random, own, all), between(random, 200*time.Millisecond, 800*time.Millisecond)
	f.description = fmt.Sprintf("%s runs for %s after each pause of %s, for %s", who.name, running, stopped, span)
	f.run = func(s *site) int {
		for began := time.Now(); time.Since(began) < span; time.Sleep(running) {
			freezing(who, stopped)(s)
		}
		return 0
	}
}

func hogs(f *fault, random *rand.Rand) {
	const span = 8 * time.Second
	perCore := 4 + random.IntN(13)
	f.description = fmt.Sprintf("%d busy processes compete for each core for %s", perCore, span)
	f.run = func(s *site) int {
		for range perCore * runtime.NumCPU() {
			hog, err := s.home.Spawn(sandbox.Command{Args: []string{"sh", "-c", "while :; do :; done"}})
			s.Must(err)
			defer func() { s.Must(hog.Kill()) }()
		}
		time.Sleep(span)
		return 0
	}
}
