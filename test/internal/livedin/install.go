package livedin

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"golang.org/x/sync/errgroup"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/stockcluster"
)

// Options returns opts as Start, Found and StartStock need them: no process runs yet, and kube-apiserver can read the Secrets.
func (d *Database) Options(opts sandbox.Options) sandbox.Options {
	opts.HoldAt = api.StageStartBootstrap
	opts.APIServerFlags = append(slices.Clip(opts.APIServerFlags), "--encryption-provider-config="+d.EncryptionConfig())
	return opts
}

// Start installs etcdpivot with this database, and returns once every node serves.
// The cluster is empty at first, so its first backup may be too.
func (d *Database) Start(ctx context.Context, s *sandbox.Sandbox) error {
	// Without Kubernetes the install can finish first, and copies of a file are quicker than raft's snapshots.
	installsFirst := !*s.Config().Publish.Enabled
	if !installsFirst {
		if err := d.Found(ctx, s); err != nil {
			return err
		}
	}
	if err := s.Resume(ctx); err != nil {
		return err
	}
	_, err := s.WaitFor(ctx, func(status api.Status) bool {
		return status.Stage.Reached(api.StageComplete) && status.Unhealthy() == "" && status.WaitingFor == ""
	})
	if err != nil || !installsFirst {
		return err
	}
	return d.implant(ctx, s, s.Nodes(), startAgent)
}

// Found starts only the founding host, with this database. The sandbox's Resume then does the rest of the install.
func (d *Database) Found(ctx context.Context, s *sandbox.Sandbox) error {
	founder := s.Host(s.Config().Founder())
	if err := founder.Start(); err != nil {
		return err
	}
	return d.implant(ctx, s, []*sandbox.Host{founder}, startAgent)
}

// StartStock founds a stock cluster with this database on the sandbox's nodes, and returns once every node serves.
func (d *Database) StartStock(ctx context.Context, s *sandbox.Sandbox) error {
	if err := stockcluster.Start(ctx, s); err != nil {
		return err
	}
	return d.implant(ctx, s, s.Nodes(), func(h *sandbox.Host) error { return stockcluster.StartMember(h, "new", s.Nodes()...) })
}

func startAgent(h *sandbox.Host) error { return h.Start() }

// implant exchanges the database of a running cluster's members. A restore would do that too, but drop the history.
func (d *Database) implant(ctx context.Context, s *sandbox.Sandbox, hosts []*sandbox.Host, start func(*sandbox.Host) error) error {
	if err := lengthenLog(ctx, s, hosts); err != nil {
		return err
	}
	var files []string
	for _, h := range hosts {
		if err := h.Kill(); err != nil {
			return err
		}
		files = append(files, datadir.ToBackendFileName(h.DataDir()))
	}
	if err := d.replace(files); err != nil {
		return fmt.Errorf("implanting the database %q: %w", d.Shape.Name, err)
	}
	for _, h := range hosts {
		if err := start(h); err != nil {
			return err
		}
	}
	return stockcluster.AwaitServing(ctx, s, hosts...)
}

// lengthenLog makes raft drop the start of its log, as it does after 100 entries. Otherwise a new member would be sent
// the log in place of a snapshot, and so would lack the implanted data. The entries change no key, in case they are replayed.
func lengthenLog(ctx context.Context, s *sandbox.Sandbox, hosts []*sandbox.Host) error {
	if err := stockcluster.AwaitServing(ctx, s, hosts...); err != nil {
		return err
	}
	client, err := s.Etcd(stockcluster.ClientURL(hosts[0]))
	if err != nil {
		return err
	}
	defer client.Close()
	var writing errgroup.Group
	for range 128 {
		writing.Go(func() error {
			_, err := client.Delete(ctx, "absent")
			return err
		})
	}
	if err := writing.Wait(); err != nil {
		return err
	}
	return stockcluster.AwaitServing(ctx, s, hosts...)
}

// replace gives all members the same file, with the metadata of the one that has applied the most.
// So they replay the same entries onto it.
func (d *Database) replace(files []string) error {
	var newest metadata
	for _, file := range files {
		m, err := readMetadata(file)
		if err != nil {
			return err
		}
		if m.applied >= newest.applied {
			newest = m
		}
	}
	err := copyFile(d.File(), files[0])
	if err == nil {
		err = newest.writeTo(files[0])
	}
	for _, file := range files[1:] {
		err = errors.Join(err, copyFile(files[0], file))
	}
	return err
}

// metadata is all that a member's database holds besides keys, leases and the record of compactions.
type metadata struct {
	applied uint64
	records []record
}

type record struct{ bucket, key, value []byte }

func readMetadata(path string) (m metadata, _ error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true})
	if err != nil {
		return m, err
	}
	defer db.Close()
	err = db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			if bytes.Equal(name, schema.Key.Name()) || bytes.Equal(name, schema.Lease.Name()) {
				return nil
			}
			return bucket.ForEach(func(key, value []byte) error {
				if bytes.Equal(key, schema.MetaConsistentIndexKeyName) {
					m.applied = binary.BigEndian.Uint64(value)
				}
				if !bytes.Equal(key, schema.ScheduledCompactKeyName) && !bytes.Equal(key, schema.FinishedCompactKeyName) {
					m.records = append(m.records, record{bytes.Clone(name), bytes.Clone(key), bytes.Clone(value)})
				}
				return nil
			})
		})
	})
	return m, err
}

func (m metadata) writeTo(path string) error {
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		for _, b := range schema.AllBuckets {
			if _, err := tx.CreateBucketIfNotExists(b.Name()); err != nil {
				return err
			}
		}
		for _, r := range m.records {
			// etcdpivot has a bucket of its own too.
			bucket, err := tx.CreateBucketIfNotExists(r.bucket)
			if err == nil {
				err = bucket.Put(r.key, r.value)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return errors.Join(err, db.Close())
}

// copyFile flushes the copy, so that a member's first commit does not have to.
func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Sync(), target.Close())
}
