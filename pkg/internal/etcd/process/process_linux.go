package process

import "syscall"

// dieWithParent also ends a member that is stopped or hangs, which would keep the database locked against the next agent.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
