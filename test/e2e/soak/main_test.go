//go:build heavy

// Package soak repeats randomised installs, replacements and failovers for hours.
package soak

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
