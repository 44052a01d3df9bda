package gateway

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// saveInterval is how soon a route that could not be saved is tried again.
const saveInterval = 5 * time.Second

// Open reads the gateway's bundle. If the agent's copy of the cluster state is damaged, it falls back on cluster.yaml.
func Open(path string) (*bundle.Bundle, error) {
	b, damage := bundle.Open(path)
	if damage == nil {
		return b, nil
	}
	if b, err := bundle.Salvage(path); err == nil && b.Config().NodeCount() > 0 {
		klog.V(1).InfoS("The gateway goes by cluster.yaml", "reason", damage)
		return b, nil
	}
	return nil, damage
}

// readRoute fails only for a newer format. A route that is lost is learnt again from the members.
func readRoute(dir bundle.Dir) (state.Route, error) {
	route, _, err := dir.RouteFile().Read()
	if err == nil || errors.Is(err, state.ErrNewer) {
		return route, err
	}
	klog.Warningf("%s is damaged or cannot be read, and will be written anew", dir.RouteFile())
	return dir.RouteCopyFile().ReadOrZero()
}

// saveRoutes saves the route whenever it changes, so that a restarted gateway finds the members and stays with its cluster.
func (r *router) saveRoutes(ctx context.Context) {
	for failing := false; ; {
		epoch := r.changed.Epoch()
		r.mu.Lock()
		route := r.route
		r.mu.Unlock()
		if len(route.Members) > 0 {
			err := errors.Join(r.dir.RouteCopyFile().Write(route), r.dir.RouteFile().Write(route))
			if err != nil && !failing {
				klog.ErrorS(err, "Cannot remember the membership; after a restart the gateway looks where the config says")
			}
			failing = err != nil
		}
		pause := time.Hour
		if failing {
			pause = saveInterval
		}
		if !r.changed.Wait(ctx, epoch, pause) {
			return
		}
	}
}
