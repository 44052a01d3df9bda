package dbfile

import (
	"encoding/json"

	"go.etcd.io/etcd/server/v3/storage/backend"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// A member writes its origin into its database before each snapshot, so that even a file of etcdctl's says whose it is.
// The record has a bucket of its own, which etcd copies and otherwise ignores. It passes no raft log, and takes no revision.
const (
	stampBucket, stampKey = "etcdpivot", "origin"
	stampFormat           = 1
)

// stamp counts only while the database lists the member that wrote it. A restore, by any tool, replaces the members.
type stamp struct {
	Format int          `json:"format"`
	Origin state.Origin `json:"origin"`
	Member api.ID       `json:"member"`
}

type ownBucket struct{}

// ID is far above etcd's own, which are below 30.
func (ownBucket) ID() backend.BucketID    { return 1000 }
func (ownBucket) Name() []byte            { return []byte(stampBucket) }
func (ownBucket) String() string          { return stampBucket }
func (ownBucket) IsSafeRangeBucket() bool { return false }

// Stamp records the origin in a member's database, and returns it with its parent.
func Stamp(db backend.Backend, origin state.Origin, member api.ID) state.Origin {
	tx := db.BatchTx()
	tx.LockOutsideApply()
	defer tx.Unlock()
	tx.UnsafeCreateBucket(ownBucket{})
	var before stamp
	if _, values := tx.UnsafeRange(ownBucket{}, []byte(stampKey), nil, 1); len(values) > 0 {
		_ = json.Unmarshal(values[0], &before)
	}
	if origin.Parent = before.Origin.Lineage; origin.Parent == origin.Lineage {
		origin.Parent = before.Origin.Parent
	}
	if record, err := json.Marshal(stamp{stampFormat, origin, member}); err == nil {
		tx.UnsafePut(ownBucket{}, []byte(stampKey), record)
	}
	return origin
}
