// Package demo holds the workflows of the sandbox commands. Run is one install under load, narrated and then verified.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// warmUpWrites makes the log long enough for the nodes to need a snapshot, as in a real install.
const warmUpWrites = 300

// Check is one invariant, with the evidence that it held or why it did not.
type Check struct {
	Name, Evidence string
	Err            error
}

type run struct {
	*sandbox.Sandbox
	view  *progress.View
	load  *sandbox.Load
	audit *sandbox.Audit
	// took is from the start of the nodes until Complete.
	took time.Duration
}

// Run takes a sandbox that is held at StartBootstrap to Complete, and then kills its leader.
func Run(ctx context.Context, s *sandbox.Sandbox, narration io.Writer) ([]Check, error) {
	r := &run{Sandbox: s, view: progress.New(narration)}
	stop := r.view.Follow(ctx, s.Status)
	err := r.install(ctx)
	stop()
	if err == nil {
		r.view.Show(api.StageComplete, "")
	}
	r.view.Close()
	if err != nil {
		return nil, err
	}
	checks, err := r.verify(ctx)
	if err != nil || len(r.Nodes()) == 1 {
		return checks, err
	}
	crash, err := r.crashLeader(ctx)
	return append(checks, crash), err
}

func (r *run) say(format string, args ...any) { fmt.Fprintf(r.view, "» "+format+"\n", args...) }

func (r *run) install(ctx context.Context) (err error) {
	cfg := r.Config()
	r.say("starting the bootstrap member on %s, and a gateway to it", r.Bootstrap().Address())
	if err := errors.Join(r.Bootstrap().Start(), r.Client().Start()); err != nil {
		return err
	}
	if cfg.Publish.On() {
		r.say("starting kube-apiserver and kube-controller-manager")
		if err := r.StartKubernetes(ctx); err != nil {
			return err
		}
		if r.audit, err = r.StartAudit(ctx); err != nil {
			return err
		}
		if err := r.WriteKubeconfig(cfg.Publish.Kubeconfig); err != nil {
			return err
		}
	} else {
		r.say("there is no Kubernetes, so nothing is published, and the load goes straight to the gateway")
	}
	if _, err := r.Wait(ctx, api.StageScaleUp); err != nil {
		return err
	}
	r.say("starting 8 writers, a reader and a watcher")
	if r.load, err = r.StartLoad(ctx); err != nil {
		return err
	}
	if err := r.load.AwaitWrites(ctx, warmUpWrites); err != nil {
		return err
	}
	r.say("starting the nodes")
	began := time.Now()
	if err := r.Resume(ctx); err != nil {
		return err
	}
	if _, err := r.Wait(ctx, api.StageComplete); err != nil {
		return err
	}
	r.took = time.Since(began)
	return r.load.AwaitWrites(ctx, warmUpWrites)
}

func (r *run) verify(ctx context.Context) ([]Check, error) {
	report, err := r.load.Stop(ctx)
	if err != nil {
		return nil, err
	}
	kept := Check{Name: "no lost write", Evidence: fmt.Sprintf("all %d acknowledged writes are there", report.Acknowledged)}
	if report.Lost > 0 {
		kept.Err = fmt.Errorf("%d of %d acknowledged writes are gone", report.Lost, report.Acknowledged)
	}
	unnoticed := Check{Name: "unnoticed", Err: report.Err()}
	unnoticed.Evidence = fmt.Sprintf("0 of %d requests failed, no watch event was missed, the slowest took %s", len(report.Requests), report.Slowest.Round(time.Millisecond))
	checks := []Check{r.checkMembers(ctx), r.checkBootstrap(ctx), kept, unnoticed}
	if r.audit != nil {
		checks = append(checks, r.checkEndpoints(ctx))
	}
	return checks, nil
}

func (r *run) nodeAddresses() (addresses []string) {
	for _, node := range r.Nodes() {
		addresses = append(addresses, node.Address().String())
	}
	return addresses
}

// checkMembers asks etcd, not etcdpivot.
func (r *run) checkMembers(ctx context.Context) Check {
	c := Check{Name: "members"}
	client, err := r.Etcd()
	c.Err = err
	if err != nil {
		return c
	}
	defer client.Close()
	list, err := client.MemberList(ctx)
	c.Err = err
	if err != nil {
		return c
	}
	var got, want []string
	for _, m := range list.Members {
		got = append(got, m.Name)
		if m.IsLearner {
			c.Err = fmt.Errorf("%s is still a learner", m.Name)
		}
	}
	for _, node := range r.Nodes() {
		want = append(want, node.Name)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		c.Err = fmt.Errorf("etcd has %v, and the nodes are %v", got, want)
	}
	c.Evidence = fmt.Sprintf("etcd's voters are %s, %.1f s after the nodes started", strings.Join(got, ", "), r.took.Seconds())
	return c
}

func (r *run) checkBootstrap(ctx context.Context) Check {
	c := Check{Name: "bootstrap", Evidence: "its command exited 0"}
	p, err := r.Bootstrap().Process()
	c.Err = err
	if err != nil {
		return c
	}
	if code, err := p.Wait(ctx); err != nil || code != 0 {
		c.Err = errors.Join(err, fmt.Errorf("its command exited %d", code))
	}
	return c
}

func (r *run) checkEndpoints(ctx context.Context) Check {
	revisions, err := r.audit.Stop(ctx)
	var last []string
	for _, revision := range revisions {
		if revision.Kind == "Endpoints" {
			last = revision.Addresses
		}
	}
	if !slices.Equal(last, r.nodeAddresses()) {
		err = errors.Join(err, fmt.Errorf("the Endpoints list %v, and the nodes are at %v", last, r.nodeAddresses()))
	}
	return Check{"no orphan", fmt.Sprintf("in %d revisions the Endpoints never lacked their Service, were empty or listed a learner", len(revisions)), err}
}
