//go:build heavy

package bench

import (
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// processSet is some of a sandbox's processes. It watches them from outside, which costs them nothing.
type processSet struct {
	r     *rig
	procs procfs.Procs
}

// processesOf returns each host's own command with its children. kube-apiserver names the client host's bundle too,
// but only inside its flags.
func (r *rig) processesOf(hosts ...*sandbox.Host) processSet {
	return r.processesWith(func(arg string) bool {
		return slices.ContainsFunc(hosts, func(h *sandbox.Host) bool { return arg == h.Assets() || arg == h.DataDir() })
	})
}

func (r *rig) apiServerProcess() processSet {
	return r.processesWith(func(arg string) bool { return strings.HasPrefix(arg, "--token-auth-file="+r.Path()+"/") })
}

// processesWith returns the processes that have such an argument, and their children.
func (r *rig) processesWith(match func(arg string) bool) processSet {
	all, err := procfs.AllProcs()
	r.must(err)
	matched := map[int]bool{}
	for _, p := range all {
		args, _ := p.CmdLine()
		matched[p.PID] = slices.ContainsFunc(args, match)
	}
	procs := slices.DeleteFunc(all, func(p procfs.Proc) bool {
		stat, err := p.Stat()
		return err != nil || !matched[p.PID] && !matched[stat.PPID]
	})
	if len(procs) == 0 {
		r.b.Fatal("found no process to measure")
	}
	return processSet{r, procs}
}

// members keeps etcdpivot's member processes.
func (s processSet) members() processSet {
	return processSet{s.r, slices.DeleteFunc(slices.Clone(s.procs), func(p procfs.Proc) bool {
		args, err := p.CmdLine()
		s.r.must(err)
		return !slices.Contains(args, "run-member")
	})}
}

// cpu reads the scheduler's own count of nanoseconds, whereas /proc/PID/stat has ticks of 10 ms.
func (s processSet) cpu() (total time.Duration) {
	for _, p := range s.procs {
		// This is the clock that clock_getcpuclockid(3) returns.
		clock := int32(^p.PID<<3 | 2)
		var used unix.Timespec
		s.r.must(unix.ClockGettime(clock, &used))
		total += time.Duration(used.Nano())
	}
	return total
}

func (s processSet) cpuDuring(work func()) time.Duration {
	before := s.cpu()
	work()
	return s.cpu() - before
}

// anonymousMiB leaves out the pages of the database's file, which the kernel can take back.
func (s processSet) anonymousMiB() samples {
	return collect(s.procs, func(p procfs.Proc) float64 {
		status, err := p.NewStatus()
		s.r.must(err)
		return float64(status.RssAnon) / float64(api.MiB)
	})
}

// largestMiB watches for that long, and returns the most anonymous memory that any one of the processes had.
func (s processSet) largestMiB(period time.Duration) (peak float64) {
	for began := time.Now(); time.Since(began) < period; time.Sleep(20 * time.Millisecond) {
		peak = max(peak, slices.Max(s.anonymousMiB()))
	}
	return peak
}
