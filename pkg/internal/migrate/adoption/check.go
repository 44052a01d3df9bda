package adoption

import (
	"fmt"
	"os"
	"slices"

	"github.com/coreos/go-semver/semver"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

var (
	// oldest is the first release that kubeadm shipped of 3.6, and the oldest that the tests adopt.
	oldest = semver.New("3.6.5")
	// advised is what etcd's guide asks for before an upgrade to 3.7.
	advised = semver.New("3.6.11")
)

// check says why the cluster cannot be adopted. It notes the oldest member's version.
func (s *Stock) check() error {
	// A wrong URL comes first, because it may be why a member seems to be down.
	for _, m := range s.Members {
		if err := s.checkEntry(m); err != nil {
			return err
		}
	}
	if n := len(s.Members); n != 1 && n != 3 && n != 5 {
		return fmt.Errorf("the cluster has %d members, and etcdpivot runs 1, 3 or 5; add or remove one", n)
	}
	ours, lowest := semver.New(fault.EtcdVersion()), semver.New(fault.EtcdVersion())
	for _, m := range s.Members {
		version, err := semver.NewVersion(m.Version)
		switch {
		case m.Alarmed:
			return fmt.Errorf(`%s reports an alarm (%s); remove its cause, and run "etcdctl alarm disarm"`, m.Name, m.Problem)
		case m.Problem != "" || err != nil:
			return fmt.Errorf("%s is not healthy (%s); bring it back, or replace it", m.Name, m.Problem)
		case version.LessThan(*oldest):
			return fmt.Errorf(`%s runs etcd %s; upgrade to %s or later, or take a snapshot and install a new cluster from it with "etcdpivot restore"`, m.Name, version, advised)
		case version.Major > ours.Major || version.Minor > ours.Minor:
			return fmt.Errorf("%s runs etcd %s, whose data this etcdpivot's etcd %s cannot open; use a newer etcdpivot", m.Name, version, ours)
		case m.Downgrading:
			return fmt.Errorf(`the cluster is being downgraded; finish that, or run "etcdctl downgrade cancel"`)
		case version.LessThan(*lowest):
			lowest = version
		}
	}
	if s.Etcd = fmt.Sprintf("%d.%d", lowest.Major, lowest.Minor); lowest.LessThan(*advised) {
		s.Warnings = append(s.Warnings, fmt.Sprintf("the cluster runs etcd %s, and etcd advises %s or later before an upgrade. Adoption is tested from %s on.", lowest, advised, oldest))
	}
	return nil
}

func (s *Stock) checkEntry(m members.Member) error {
	if m.Learner {
		return fmt.Errorf(`%s is a learner; promote it with "etcdctl member promote", or remove it`, m.Name)
	}
	for _, url := range slices.Concat(m.PeerURLs, m.ClientURLs) {
		if _, err := members.AddressOf(url); err != nil {
			return fmt.Errorf("%s: %w", m.Name, err)
		}
	}
	switch first := s.Members[0]; {
	case len(m.PeerURLs) > 1:
		return fmt.Errorf(`%s has %d peer URLs, and etcdpivot serves one; choose it with "etcdctl member update"`, m.Name, len(m.PeerURLs))
	case len(m.ClientURLs) > 0 && len(first.ClientURLs) > 0 && portsOf(m) != portsOf(first):
		return fmt.Errorf("%s and %s use different ports, and etcdpivot uses the same on every host; give each member an address of its own, with the same ports", first.Name, m.Name)
	}
	return nil
}

// CheckRoom refuses a host whose disk could not take a second copy of its database, as a defragmentation or a catch-up makes.
func CheckRoom(etcd state.Program) error {
	dir := datadir.Dir{Data: etcd.Flags.Get("data-dir")}
	db, err := os.Stat(dir.DB())
	if err != nil || dir.Data == "" {
		return nil //nolint:nilerr // The data is out of this user's sight, and install looks again.
	}
	need := datadir.MinFree + api.Size(db.Size())
	if free, err := datadir.Free(dir.Data); err == nil && free < need {
		return fail.Unsafe.Errorf("the disk of %s has %s free, and the member needs %s; make room", dir.Data, free, need)
	}
	return nil
}
