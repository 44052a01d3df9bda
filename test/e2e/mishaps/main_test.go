// Package mishaps stages accidents and power cuts one at a time. It needs nftables, tc and /dev/fuse.
package mishaps

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
