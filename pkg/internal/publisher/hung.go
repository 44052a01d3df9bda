package publisher

import (
	"context"
	"fmt"
	"time"
)

const (
	// hungAfter is past the deadline of every API call. Work that still runs then ignores deadlines: reading the
	// kubeconfig or a file that it names, or running its credential plugin.
	hungAfter = callTimeout + 2*time.Second
	// stopLimit is how long a stopping agent waits for a round that it has cancelled.
	stopLimit = time.Second
)

func errHung(kubeconfig string) error {
	return fmt.Errorf("using %s has hung for over %s; check the file system that holds it, and the files and programs that it names", kubeconfig, hungAfter)
}

// abandonIfHung returns the result of work, unless ctx ends first or work hangs.
func abandonIfHung(ctx context.Context, kubeconfig string, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(hungAfter):
		return errHung(kubeconfig)
	}
}
