//go:build heavy

package bench

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// proc reads a file about the host's own command, as the sandbox sees it.
func (r *rig) proc(h *sandbox.Host, file string) string {
	p, err := h.Process()
	r.must(err)
	return h.Run(r.ctx, sandbox.Command{Args: []string{"cat", fmt.Sprintf("/proc/%d/%s", p.PID, file)}}).Stdout
}

func (r *rig) anonymousMiB(h *sandbox.Host) float64 {
	_, rest, _ := strings.Cut(r.proc(h, "status"), "RssAnon:")
	var kiB float64
	_, err := fmt.Sscan(rest, &kiB)
	r.must(err)
	return kiB / 1024
}

func (r *rig) cpuSeconds(h *sandbox.Host) float64 {
	const userTime, ticksPerSecond = 13, 100
	var user, system float64
	_, err := fmt.Sscan(strings.Join(strings.Fields(r.proc(h, "stat"))[userTime:], " "), &user, &system)
	r.must(err)
	return (user + system) / ticksPerSecond
}

var apiWrite = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(services|endpoints|endpointslices|configmaps|events)".*verb="(POST|PUT|PATCH|DELETE|APPLY)".* (\S+)$`)

func (r *rig) apiWrites() (count float64) {
	client, err := hostetcd.NewClient(r.RESTConfig())
	r.must(err)
	text, err := client.CoreV1().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(r.ctx)
	r.must(err)
	for _, match := range apiWrite.FindAllSubmatch(text, -1) {
		n, err := strconv.ParseFloat(string(match[3]), 64)
		r.must(err)
		count += n
	}
	if count == 0 {
		r.b.Fatal("kube-apiserver has counted no write, not even those of the install")
	}
	return count
}

func BenchmarkIdle(b *testing.B) {
	const period = time.Minute
	r := newRig(b, sandbox.Options{})
	defer r.close()
	r.healthy()
	time.Sleep(5 * time.Second)
	writes, before := r.apiWrites(), collect(r.Nodes(), r.cpuSeconds)
	time.Sleep(period)
	cpu, memory := collect(r.Nodes(), r.cpuSeconds), collect(r.Nodes(), r.anonymousMiB)
	for i := range cpu {
		cpu[i] = 100 * (cpu[i] - before[i]) / period.Seconds()
	}
	writes = r.apiWrites() - writes
	figure("Kubernetes writes in an idle minute", fmt.Sprint(writes), "0", writes == 0)
	figure("an idle agent's share of a core, %", cpu.String(), "under 1", slices.Max(cpu) < 1)
	figure("its anonymous memory, MiB", memory.String(), "under 40", slices.Max(memory) < 40)

	// kube-apiserver renews leases of its own.
	for _, name := range []string{sandbox.ControllerManager, sandbox.APIServer} {
		p, err := r.Process(name)
		r.must(err)
		r.must(p.Kill())
	}
	time.Sleep(20 * time.Second)
	index := r.statusOf(r.Nodes()[0]).RaftIndex
	time.Sleep(period)
	index = r.statusOf(r.Nodes()[0]).RaftIndex - index
	figure("raft entries in an idle minute", fmt.Sprint(index), "0", index == 0)
}

type growth struct {
	seconds, agentMiB, gatewayMiB float64
	progressShown, stalled        bool
}

func grow(b *testing.B, size api.Size) (g growth) {
	r := newRig(b, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp})
	defer r.close()
	r.fill(r.etcd(), size)
	began := time.Now()
	r.must(r.Resume(r.ctx))
	r.until(func(s api.Status) bool {
		g.progressShown = g.progressShown || strings.Contains(s.WaitingFor, "% of")
		g.agentMiB = max(g.agentMiB, slices.Max(collect(r.Nodes(), r.anonymousMiB)))
		return s.Is(api.ConditionNodesServing)
	})
	g.seconds, g.gatewayMiB = time.Since(began).Seconds(), r.anonymousMiB(r.Client())
	r.healthy()
	g.stalled = strings.Contains(r.Etcdpivot(r.ctx, "status", "--history").Stdout, "stalled")
	return g
}

func BenchmarkLargeData(b *testing.B) {
	small, large := grow(b, 200*api.MiB), grow(b, 2*api.GiB)
	pair := func(a, b float64) string { return fmt.Sprintf("%.1f and %.1f", a, b) }
	figure("three serving voters at 200 MiB and at 2 GiB, s", pair(small.seconds, large.seconds), "ratio ≤ 10.24", large.seconds <= 10.24*small.seconds)
	figure("a node agent's peak anonymous memory, MiB", pair(small.agentMiB, large.agentMiB), "flat", large.agentMiB < 1.5*small.agentMiB)
	figure("the gateway's, after forwarding the data, MiB", pair(small.gatewayMiB, large.gatewayMiB), "flat", large.gatewayMiB < 1.5*small.gatewayMiB)
	figure("catch-up at 2 GiB", fmt.Sprintf("progress shown: %t; taken for a stall: %t", large.progressShown, large.stalled), "true; false", large.progressShown && !large.stalled)
}
