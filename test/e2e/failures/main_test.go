// Package failures kills and cuts off hosts during and after the install, and takes their data away.
package failures

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
