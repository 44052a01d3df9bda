//go:build heavy

package bench

import (
	"bytes"
	"regexp"
	"testing"
	"time"

	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

var continueToken = regexp.MustCompile(`^\{"kind":"Table",[^}]*"continue":"([^"]+)"`)

// pageAsKubectl sends the request of "kubectl get events -A". It only counts the rows, where kubectl would print them.
func (c contender) pageAsKubectl(core coreclient.CoreV1Interface, token string) (events int, next string) {
	table, err := core.RESTClient().Get().Resource("events").Param("limit", "500").Param("continue", token).
		SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").DoRaw(c.ctx)
	c.must(err)
	if match := continueToken.FindSubmatch(table); match != nil {
		next = string(match[1])
	}
	return bytes.Count(table, []byte(`{"cells":`)), next
}

// eventListing is in seconds.
type eventListing struct{ took, etcdCPU, apiServerCPU float64 }

func (c contender) listEvents() eventListing {
	cfg := c.RESTConfig()
	cfg.Host, cfg.Dial = api.URL(c.Client().Address(), 6443), c.Client().Dial
	core, err := coreclient.NewForConfig(cfg)
	c.must(err)
	etcd, apiServer := c.serving(), c.apiServerProcess()
	etcdCPU, apiServerCPU, began := etcd.cpu(), apiServer.cpu(), time.Now()
	total, token := c.pageAsKubectl(core, "")
	for token != "" {
		var events int
		events, token = c.pageAsKubectl(core, token)
		total += events
	}
	if total < c.db.Shape.Events {
		c.b.Fatalf("listed %d Events of at least %d", total, c.db.Shape.Events)
	}
	return eventListing{time.Since(began).Seconds(), (etcd.cpu() - etcdCPU).Seconds(), (apiServer.cpu() - apiServerCPU).Seconds()}
}

// BenchmarkEvents lists the 200,000 Events of the large database through a real kube-apiserver, which does not cache them.
func BenchmarkEvents(b *testing.B) {
	db, opts := openDatabase(b, livedin.Large), sandbox.Options{Nodes: 1}
	var contenders []contender
	for _, start := range []func(*testing.B, *livedin.Database, sandbox.Options) contender{ourContender, stockContender, stockContender} {
		c := start(b, db, opts)
		c.must(c.StartKubernetes(c.ctx, clientURLs(c.direct...)...))
		// Its garbage collector would be listing everything meanwhile.
		manager, err := c.Process(sandbox.ControllerManager)
		c.must(err)
		c.must(manager.Kill())
		contenders = append(contenders, c)
	}
	listings := inTurns(*largeRuns, contender.listEvents, contenders...)
	compare(listings, func(l eventListing) float64 { return l.took }).timesBetter("listing the Events as kubectl does, s", 1.5)
	compare(listings, func(l eventListing) float64 { return l.etcdCPU }).withoutTarget("etcd's CPU, with our gateway's, s")
	compare(listings, func(l eventListing) float64 { return l.apiServerCPU }).withoutTarget("kube-apiserver's CPU, s")
}
