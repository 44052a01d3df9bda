//go:build !faults

// Package fault lets tests crash or pause a process at a chosen point, skew its clock, shorten its long waits, and fake its etcd version. These
// hooks work only in a binary built with the tag "faults".
package fault

import (
	"context"
	"time"

	etcdversion "go.etcd.io/etcd/api/v3/version"
)

// Point marks a place where a test may kill or pause the process.
func Point(string) {}

// Now is the wall clock that certificates and skew reports go by.
func Now() time.Time { return time.Now() }

// EtcdVersion is that of the embedded etcd.
func EtcdVersion() string { return etcdversion.Version }

// Allows reports whether a test has asked to let this call past the client port's refusals.
func Allows(context.Context) bool { return false }

// Hasten returns a wait that is too long for a test to sit through.
func Hasten(wait time.Duration) time.Duration { return wait }
