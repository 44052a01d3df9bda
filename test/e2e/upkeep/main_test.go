// Package upkeep tests certificates, compaction, defragmentation and full quotas.
package upkeep

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
