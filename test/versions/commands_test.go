//go:build versions

package versions

import (
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func TestOldApplyKeepsTheNewFields(t *testing.T) {
	c := install(t, current)
	c.must(c.apply(current, useFeature).Err())
	c.must(c.apply(first, keep(9)).Err())
	c.holdFeature(c.Nodes()...)
	if got := c.config(current).Backup.Keep; got != 9 {
		t.Errorf("backup.keep is %d, not 9", got)
	}

	// The bundle that it writes for a new node has the state without them, under the same version.
	c.must(c.apply(first, func(cfg *api.Cluster) { cfg.Nodes[2] = api.Node{Name: "cp-4", Address: c.Address(14)} }).Err())
	h := c.addHost(4)
	if strings.Contains(c.storedState(h), proxy) {
		t.Fatal("the first release has kept a field that it cannot know")
	}
	c.start(first, h)
	c.says("which the etcdpivot on cp-4 does not understand")
	c.stop(h)
	c.start(current, h)
	c.healthy()
	c.holdFeature(c.Host("cp-1"), c.Host("cp-2"), h)
}

func TestOldRestoreAndRecoverKeepTheNewFields(t *testing.T) {
	c := install(t, current)
	c.must(c.apply(current, useFeature).Err())
	c.put("/early")
	snapshot := c.snapshot(first)
	c.put("/late")
	c.run(first, "restore", "--from", snapshot, "--yes")
	c.healthy()
	c.holdFeature(c.Nodes()...)
	if !c.has("/early") || c.has("/late") {
		t.Error("the snapshot did not restore")
	}

	// A node keeps its old command through every rollout of pods, and uses it with its own bundle.
	survivor, lost := c.Host("cp-1"), c.Nodes()[1:]
	c.destroy(lost...)
	c.says("no quorum")
	c.must(c.try(first, survivor, "recover", "--lost", "cp-2,cp-3", "--yes").Err())
	c.holdFeature(survivor)
	c.start(current, lost...)
	c.healthy()
	c.holdFeature(c.Nodes()...)

	c.run(current, "restore", "--from", snapshot, "--yes")
	c.holdFeature(survivor)
}
