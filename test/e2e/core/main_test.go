// Package core tests the install, the hand-over, changes of nodes, publishing and the sandbox itself.
package core

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
