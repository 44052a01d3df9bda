package server

import (
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage/schema"
)

// hasApplied reports whether the member has applied an entry or a snapshot.
func hasApplied(etcd *etcdserver.EtcdServer) bool {
	select {
	case <-etcd.ApplyWait(1):
		return true
	default:
		return false
	}
}

// lastApplied returns the last entry that the member has applied. etcd's own counters stay 0 until an entry follows the
// first snapshot, which in an idle cluster can take 7 s.
func lastApplied(etcd *etcdserver.EtcdServer) (index, term uint64) {
	if index, term = etcd.AppliedIndex(), etcd.Term(); term == 0 && hasApplied(etcd) {
		return schema.ReadConsistentIndex(etcd.Backend().ReadTx())
	}
	return index, term
}
