// Package integrity tests damaged data, reinstalled founders and retired credentials.
package integrity

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
