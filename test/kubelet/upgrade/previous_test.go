//go:build heavy

package upgrade

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
)

// The machines keep the previous release's command and gateway throughout.
func TestPodsOfThePreviousReleaseAreUpgradedAndRolledBack(t *testing.T) {
	t.Parallel()
	if !*kubelet.FromPreviousRelease {
		t.Skip(`"make test-upgrade" runs it`)
	}
	site, nodes := kubelet.NewSiteWith(t, filepath.Join(kubelet.PreviousRelease(t), "bin", "etcdpivot"), kubelet.NodeHosts...)
	f, next := kubelet.InstallFleet(t, site, nodes), kubelet.NextBinary(t)
	oldImage, oldVersion := f.Config(t).Image, kubelet.AwaitHealthy(t, f.First).Hosts[0].Version
	var kept kubelet.Ledger
	kept.Write(t, f.First)

	guide := kubelet.ReadGuide(t, site, "upgrade.md")
	for _, m := range nodes {
		kubelet.Deliver(t, m, next)
	}
	guide.Follow("Load the image")
	f.RollsOut(t, kubelet.NextImage, kubelet.NextVersion, func() { guide.Follow("Roll it out") })
	f.RollsOut(t, oldImage, oldVersion, func() { f.Apply(t, oldImage, 2*time.Minute) })
	kept.Verify(t, nodes)
}
