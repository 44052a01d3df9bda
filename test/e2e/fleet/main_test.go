// Package fleet tests tokens, leaving, cordons, credentials and settings. It needs cloud-init.
package fleet

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
