package e2e

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

// Database returns the generated database of that shape.
func Database(t *testing.T, shape livedin.Shape) *livedin.Database {
	t.Helper()
	db, err := livedin.Open(shape)
	if err != nil {
		t.Fatal(err)
	}
	return db
}

// LivedIn is Installed, with that database in the cluster.
func LivedIn(t *testing.T, db *livedin.Database, configure ...func(*api.Cluster)) *Cluster {
	t.Helper()
	c := Start(t, db.Options(sandbox.Options{NoKube: true, Configure: With(append(configure, FoundOnNode)...)}))
	c.Must(db.Start(c.Ctx, c.Sandbox))
	c.Healthy()
	return c
}
