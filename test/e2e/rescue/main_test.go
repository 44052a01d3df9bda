// Package rescue tests retention, the evidence for BackedUp, and what a rescue takes and keeps.
package rescue

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
