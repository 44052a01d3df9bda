package dbfile

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/api/v3/authpb"
	serverversion "go.etcd.io/etcd/server/v3/etcdserver/version"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
)

// recordChecker decodes each record that etcd decodes at startup, where a bad one would make it panic.
type recordChecker struct {
	Contents
	// version is the newer of the storage's and the cluster's minor versions.
	version semver.Version

	stamp   stamp
	members []string

	hasKeys, hasMeta bool
	lastRevision     []byte
	// live holds the size of each key's current record, by the key's hash. recordBytes counts the history too.
	live        map[uint64]int
	seed        maphash.Seed
	recordBytes int64
}

func newRecordChecker() *recordChecker {
	return &recordChecker{Contents: Contents{Revision: 1}, live: map[uint64]int{}, seed: maphash.MakeSeed()}
}

func (s *recordChecker) read(database []byte) error {
	inUse, err := walkPages(database, func(bucket string) visitor {
		valid := s.checkerFor(bucket)
		return func(key, value []byte) error {
			if !valid(key, value) {
				return fmt.Errorf("a record in its bucket %q cannot be read", bucket)
			}
			return nil
		}
	})
	if err != nil {
		return err
	}
	if !s.hasKeys || !s.hasMeta {
		return errors.New("it lacks etcd's buckets")
	}
	if slices.Contains(s.members, s.stamp.Member.String()) {
		s.Origin, s.Cluster = s.stamp.Origin, s.stamp.Origin.Cluster
	}
	var liveBytes int64
	for _, size := range s.live {
		liveBytes += int64(size)
	}
	s.Keys, s.LiveSize = len(s.live), api.Size(float64(inUse)*float64(liveBytes)/float64(max(s.recordBytes, 1)))
	return nil
}

// checkerFor returns a function that accounts for one of the bucket's records, and reports whether it is valid.
func (s *recordChecker) checkerFor(bucket string) func(key, value []byte) bool {
	decodesAs := func(message proto.Message) func(_, value []byte) bool {
		return func(_, value []byte) bool { return proto.Unmarshal(value, message) == nil }
	}
	switch bucket {
	case schema.Key.String():
		s.hasKeys = true
		return s.keyRecord
	case schema.Meta.String():
		s.hasMeta = true
		return s.setting
	case schema.Cluster.String(), schema.Auth.String():
		return s.setting
	case schema.Lease.String():
		return decodesAs(&leasepb.Lease{})
	case schema.AuthUsers.String():
		return decodesAs(&authpb.User{})
	case schema.AuthRoles.String():
		return decodesAs(&authpb.Role{})
	case stampBucket:
		return func(key, value []byte) bool { return string(key) != stampKey || json.Unmarshal(value, &s.stamp) == nil }
	case schema.Members.String():
		return func(id, _ []byte) bool {
			s.members = append(s.members, string(id))
			return true
		}
	}
	// A restore drops the alarms without reading them.
	return func(_, _ []byte) bool {
		s.Alarmed = s.Alarmed || bucket == schema.Alarm.String()
		return true
	}
}

// setting checks a record with a fixed key. Those keys are unique across the buckets.
func (s *recordChecker) setting(key, value []byte) bool {
	switch string(key) {
	case string(schema.ScheduledCompactKeyName), string(schema.FinishedCompactKeyName):
		// Compaction may have dropped the latest change.
		return s.noteRevision(value)
	case string(schema.MetaConsistentIndexKeyName), string(schema.MetaTermKeyName), string(schema.AuthRevisionKeyName):
		return len(value) == 8
	case string(schema.MetaConfStateName):
		return json.Unmarshal(value, &raftpb.ConfState{}) == nil
	case string(schema.MetaStorageVersionName):
		// It is empty in the middle of an upgrade.
		return len(value) == 0 || s.noteVersion(value)
	case string(schema.ClusterClusterVersionKeyName):
		return s.noteVersion(value)
	case string(schema.AuthEnabledKeyName):
		s.AuthEnabled = bytes.Equal(value, []byte{1})
	case string(schema.ClusterDowngradeKeyName):
		var downgrade serverversion.DowngradeInfo
		err := json.Unmarshal(value, &downgrade)
		s.Downgrading = downgrade.Enabled
		return err == nil
	}
	return true
}

func (s *recordChecker) noteVersion(text []byte) bool {
	v, err := semver.NewVersion(string(text))
	if err != nil {
		return false
	}
	if minor := (semver.Version{Major: v.Major, Minor: v.Minor}); s.version.LessThan(minor) {
		s.version = minor
	}
	return v.Major >= 3
}

// noteRevision raises s.Revision to an encoded revision, and reports whether that is valid.
func (s *recordChecker) noteRevision(revision []byte) bool {
	if len(revision) < changes.RevisionLen || revision[8] != '_' || len(revision) > changes.RevisionLen && string(revision[changes.RevisionLen:]) != "t" {
		return false
	}
	main, sub := binary.BigEndian.Uint64(revision), binary.BigEndian.Uint64(revision[9:])
	s.Revision = max(s.Revision, int64(main))
	return main < catalog.MaxRevision && sub < catalog.MaxRevision
}

func (s *recordChecker) keyRecord(revision, record []byte) bool {
	if !s.noteRevision(revision) || bytes.Equal(revision[:changes.RevisionLen], s.lastRevision) {
		return false
	}
	s.lastRevision = revision[:changes.RevisionLen]
	// A restore writes an empty record at the revision that it bumps the cluster to.
	if len(record) == 0 {
		return true
	}
	key, _, ok := changes.Fields(record)
	size := elementLen + len(revision) + len(record)
	if s.recordBytes += int64(size); len(revision) > changes.RevisionLen {
		delete(s.live, maphash.Bytes(s.seed, key))
	} else {
		s.live[maphash.Bytes(s.seed, key)] = size
	}
	return ok
}
