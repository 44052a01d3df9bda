//go:build !linux

package member

import "syscall"

func dieWithParent() *syscall.SysProcAttr { return nil }
