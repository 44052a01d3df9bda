//go:build !faults

// Package fault lets tests crash a process at a chosen point and skew its clock.
// Both exist only in a binary built with the tag "faults".
package fault

import "time"

// Point marks a place where a test may kill the process.
func Point(string) {}

// Now is the wall clock that certificates and skew reports go by.
func Now() time.Time { return time.Now() }
