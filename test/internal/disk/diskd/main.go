// Command diskd serves the file systems of one disk.Disk, inside a sandbox's mount namespace.
package main

import (
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/etcdpivot/etcdpivot/test/internal/disk/diskfs"
)

func main() {
	if err := diskfs.Serve(os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
	// The requests end when the test's Disk is garbage collected, but the hosts may still need their files.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	<-stop
}
