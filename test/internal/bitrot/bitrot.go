// Package bitrot changes a byte in the database of a running member, as a bad disk or bad memory would.
package bitrot

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Sound is text that a value must contain, and Rotten is what it becomes.
const Sound, Rotten = "this value is sound", "this value is sounD"

// Strike returns once the member that the client talks to serves a wrong value for the key.
func Strike(ctx context.Context, client *clientv3.Client, dataDir, key string) error {
	// The value may not be in the file yet, and a commit may copy its page just before the change.
	for {
		if err := flip(filepath.Join(dataDir, "member", "snap", "db")); err != nil {
			return err
		}
		if got, err := client.Get(ctx, key, clientv3.WithSerializable()); err != nil || len(got.Kvs) == 1 && bytes.Contains(got.Kvs[0].Value, []byte(Rotten)) {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func flip(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	data, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return err
	}
	for rest := data; ; {
		i := bytes.Index(rest, []byte(Sound))
		if i < 0 {
			return syscall.Munmap(data)
		}
		rest = rest[i+len(Sound)-1:]
		rest[0] = Rotten[len(Rotten)-1]
	}
}
