package hoststate

import (
	"bytes"
	"cmp"
	"errors"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// OpenBundle opens a host's bundle for its agent. State that is damaged or gone is first put back from the copy beside the data.
func OpenBundle(path, dataDir string) (*bundle.Bundle, error) {
	if b, err := bundle.Salvage(path); err == nil && b.HostName != "" {
		if err := restoreState(b, datadir.Of(b.Config(), b.HostName, dataDir)); err != nil {
			klog.ErrorS(err, "Cannot put this host's state back from the copy beside its data")
		}
	}
	return bundle.OpenHost(path)
}

func restoreState(b *bundle.Bundle, dir datadir.Dir) error {
	record, recordErr := b.RecordFile().ReadOrZero()
	stored, storedErr := b.StateFile().ReadOrZero()
	if recordErr != nil || storedErr != nil || record.Cluster.Known() && stored.Cluster.Known() {
		return nil //nolint:nilerr // A newer format is refused when the bundle is opened.
	}
	kept, err := dir.StateCopy().ReadOrZero()
	if err != nil || len(kept.Issuer) == 0 || !bytes.Equal(kept.Issuer, issuerKey(b)) {
		return err
	}
	// What is left of the state has the last word, and the copy counts only for the very member that the data is.
	data, cluster := dir.Inspect(), kept.Record.Cluster
	if data.Cluster != cluster.ID || data.Member != kept.Record.MemberID || !record.Cluster.Follows(cluster) || !cluster.Follows(cmp.Or(stored.Cluster, cluster)) {
		return nil
	}
	klog.Warningf("This host's state is damaged or gone, and is put back from %s", dir.StateCopy())
	if !record.Cluster.Known() {
		err = b.RecordFile().Write(kept.Record)
	}
	if kept.State.Newer(stored) {
		err = errors.Join(err, b.StateFile().Write(kept.State))
	}
	return err
}

func issuerKey(b *bundle.Bundle) []byte {
	issuer, err := pki.ReadCert(b.Issuer().Cert)
	if err != nil {
		return nil
	}
	return issuer.RawSubjectPublicKeyInfo
}

// CopyBesideData refreshes the copy. Call it only while the member runs, so that it never writes into a directory that is being set aside.
func (s *Store) CopyBesideData() {
	kept := state.HostStateCopy{Issuer: issuerKey(s.Bundle), Record: s.Record(), State: s.State()}
	if kept.Issuer == nil {
		return
	}
	if err := s.Dir().StateCopy().Write(kept); err != nil {
		klog.V(1).InfoS("Cannot copy this host's state beside its data", "reason", err)
	}
}
