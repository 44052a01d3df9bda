//go:build heavy

// Package lifecycle tests what follows an install under real kubelets: a pinned image, a rollout, and an adoption.
package lifecycle

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
)

// The bad images and the accidents take minutes, and are in the suite "rollouts".
func TestTheUpgradeGuideRollsOutANewImageUnderLoad(t *testing.T) {
	t.Parallel()
	next := kubelet.NextBinary(t)
	f := kubelet.NewFleet(t)
	var kept kubelet.Ledger
	kept.Write(t, f.First)

	guide := kubelet.ReadGuide(t, f.Site, "upgrade.md")
	for _, m := range f.Nodes {
		kubelet.Deliver(t, m, next)
	}
	guide.Follow("Load the image")
	f.RollsOut(t, kubelet.NextImage, kubelet.NextVersion, func() { guide.Follow("Roll it out") })
	kept.Verify(t, f.Nodes)
}
