//go:build kubelet

package kubelet

import (
	"path/filepath"
	"testing"
	"time"
)

// The machines keep the previous release's command and gateway throughout.
func TestPodsOfThePreviousReleaseAreUpgradedAndRolledBack(t *testing.T) {
	t.Parallel()
	if !*fromPreviousRelease {
		t.Skip(`"make test-upgrade" runs it`)
	}
	site, nodes := newSiteWith(t, filepath.Join(previousRelease(t), "bin", "etcdpivot"), nodeHosts...)
	f, next := installFleet(t, site, nodes), nextBinary(t)
	oldImage, oldVersion := f.config(t).Image, awaitHealthy(t, f.first).Hosts[0].Version
	var kept ledger
	kept.write(t, f.first)

	guide := readGuide(t, site, "upgrade.md")
	for _, m := range nodes {
		deliver(t, m, next)
	}
	guide.follow("Load the image")
	f.rollsOut(t, nextImage, nextVersion, func() { guide.follow("Roll it out") })
	f.rollsOut(t, oldImage, oldVersion, func() { f.apply(t, oldImage, 2*time.Minute) })
	kept.verify(t, nodes)
}
