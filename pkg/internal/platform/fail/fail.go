// Package fail gives errors a kind that survives the network and picks the exit code.
package fail

import (
	"errors"
	"fmt"
)

// Kind says what a caller can do about an error.
type Kind string

// The kinds of failure. Only Failed may have left something changed.
const (
	Failed  Kind = "Failed"
	Invalid Kind = "Invalid" // bad usage or config
	Unsafe  Kind = "Unsafe"  // refused to protect the data
	Denied  Kind = "Denied"  // the caller's role does not allow it
	Stale   Kind = "Stale"   // decided on an outdated state
	Busy    Kind = "Busy"    // shed to bound the load
	Locked  Kind = "Locked"  // refused while another disruption or fault lasts
	NotYet  Kind = "NotYet"  // will be accepted shortly
)

type kinded struct {
	error
	kind Kind
}

func (k kinded) Unwrap() error { return k.error }

// Errorf is fmt.Errorf for an error of this kind.
func (k Kind) Errorf(format string, args ...any) error {
	return kinded{fmt.Errorf(format, args...), k}
}

// Wrap marks err with this kind. A nil error stays nil.
func (k Kind) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return kinded{err, k}
}

// Is reports whether err is of this kind.
func (k Kind) Is(err error) bool { return err != nil && KindOf(err) == k }

// KindOf returns the outermost kind in err's chain, or Failed.
func KindOf(err error) Kind {
	if k, ok := errors.AsType[kinded](err); ok {
		return k.kind
	}
	return Failed
}

// Refusal reports whether err is of a kind that ends a command with exit code 3.
func Refusal(err error) bool { return Unsafe.Is(err) || Denied.Is(err) || Locked.Is(err) }
