//go:build !linux

package netlab

import (
	"fmt"
	"syscall"
)

var errNotLinux = fmt.Errorf("%w, because this is not Linux", ErrNamespaces)

// Supervise needs Linux.
func Supervise() error { return errNotLinux }

func isolation() (*syscall.SysProcAttr, error) { return nil, errNotLinux }
