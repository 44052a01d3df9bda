// Package disk puts directories of a sandbox on a disk that can slow down, hang and lose power.
//
// The disk is a FUSE file system in memory; package diskfs says what survives a power cut. Only the sandbox's
// processes see it. The test's own process sees the directories as they were before Mount.
package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/disk/diskfs"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// Disk lasts as long as its sandbox. It is safe for concurrent use.
type Disk struct {
	mu        sync.Mutex
	requests  *json.Encoder
	responses *json.Decoder
}

// Mount puts each directory, with what it holds, on a file system of its own on one new disk.
// No process may be using the directories, so mount them before their host starts:
//
//	d, err := disk.Mount(s, h.DataDir(), h.Assets())
func Mount(s *sandbox.Sandbox, dirs ...string) (*Disk, error) {
	server, err := programs.Helper("disk/diskd")
	if err != nil {
		return nil, err
	}
	stdin, requests, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	responses, stdout, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	_, err = s.Client().Spawn(sandbox.Command{Args: []string{server}, Stdin: stdin, Stdout: stdout})
	if err = errors.Join(err, stdout.Close()); err != nil {
		return nil, err
	}
	d := &Disk{requests: json.NewEncoder(requests), responses: json.NewDecoder(responses)}
	for _, dir := range dirs {
		if err := d.call(diskfs.Request{Operation: diskfs.Mount, Dir: dir}); err != nil {
			return nil, err
		}
	}
	return d, nil
}

// SlowDown makes every fsync and fdatasync that begins from now on take that much longer. Zero ends it.
// The kernel holds back writes to a file while that file is being synced.
func (d *Disk) SlowDown(delay time.Duration) error {
	return d.call(diskfs.Request{Operation: diskfs.SlowDown, Delay: delay})
}

// Hang makes every fsync and fdatasync wait until Resume, which must follow before the next Hang.
func (d *Disk) Hang() error { return d.call(diskfs.Request{Operation: diskfs.Hang}) }

// Resume ends a hang.
func (d *Disk) Resume() error { return d.call(diskfs.Request{Operation: diskfs.Resume}) }

// PowerCut kills the hosts, and drops every change that had not been synced when it was called. So all the hosts lose
// power at the same moment. No other process may have a file open on the disk. The hosts can then be started again.
func (d *Disk) PowerCut(hosts ...*sandbox.Host) error {
	err := d.call(diskfs.Request{Operation: diskfs.PowerOff})
	for _, h := range hosts {
		err = errors.Join(err, h.Kill())
	}
	return errors.Join(err, d.call(diskfs.Request{Operation: diskfs.PowerOn}))
}

func (d *Disk) call(request diskfs.Request) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var response diskfs.Response
	if err := errors.Join(d.requests.Encode(request), d.responses.Decode(&response)); err != nil {
		return fmt.Errorf("the disk's server does not answer; see the log \"other\": %w", err)
	}
	if response.Error != "" {
		return errors.New(response.Error)
	}
	return nil
}
