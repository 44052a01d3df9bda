// Package installer does from Go what the commands render, install, bootstrap, wait and status do.
//
// Call [Render] once, and copy each host's bundle to that host. Call [Install] on each node, and [Bootstrap] on the
// bootstrap host. A [Client] reads the status and waits from anywhere. Every call is safe to repeat.
//
// Errors can be told apart with errors.Is; see [ErrInvalid] and the errors beside it. Their messages are those of
// the commands, so they may name a flag, such as --assets for the field Assets.
//
// # The member process
//
// etcd runs in a child process, which [Bootstrap] starts by running the calling program again with the argument
// "run-member". This package's init function takes over that child, so the program's main function never runs in it,
// and no etcdpivot binary is needed. The init functions of other packages may run in the child first.
package installer
