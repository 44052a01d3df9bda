package backup

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestASaveFromASilentMemberIsAbandoned(t *testing.T) {
	dir := dirWith(t, old)
	synctest.Test(t, func(t *testing.T) {
		silent, _ := io.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		context.AfterFunc(ctx, func() { silent.Close() })
		_, err := saveTo(ctx, dir, func(context.Context) (Stream, error) { return Stream{ReadCloser: silent}, nil }, keeping(1, Options{}))
		backuptest.FailsWith(t, err, "no progress for 30s")
	})
	backuptest.Holds(t, dir, old)
}

// sluggish is a store whose writes and listings first wait for those functions, whatever becomes of their context.
type sluggish struct {
	store.Store
	beforeWrite, beforeList func()
}

func (s sluggish) Put(ctx context.Context, name string, fill func(io.Writer) error, check func(io.Reader) error) error {
	return s.Store.Put(ctx, name, func(w io.Writer) error {
		return fill(writerFunc(func(p []byte) (int, error) {
			s.beforeWrite()
			return w.Write(p)
		}))
	}, check)
}

func (s sluggish) List(ctx context.Context, dir string) ([]state.StoredFile, error) {
	if dir == "" {
		s.beforeList()
	}
	return s.Store.List(ctx, dir)
}

// closeNoted is a stream that tells when it is closed.
type closeNoted struct {
	io.Reader
	closed *atomic.Bool
}

func (c closeNoted) Close() error {
	c.closed.Store(true)
	return nil
}

func TestAHungStoreIsAbandonedAndASlowOneIsNot(t *testing.T) {
	// Under synctest the year is 2000.
	const earlier = "prod_19990101T000000.000000Z.v1.db"
	snapshot := streamed(t, backuptest.StartEtcd(t, 40))
	synctest.Test(t, func(t *testing.T) {
		dir, thaw := dirWith(t, earlier), make(chan struct{})
		hang, crawl := func() { <-thaw }, func() { time.Sleep(store.StallLimit - time.Second) }
		save := func(beforeWrite, beforeList func()) (Saved, error) {
			var closed atomic.Bool
			w := writer{store: sluggish{store.Directory{Path: dir}, beforeWrite, beforeList}, watchdog: store.NewWatchdog(), Options: keeping(1, Options{Shelf: shelfOf(dir, "prod")})}
			info, err := w.save(t.Context(), func(context.Context) (Stream, error) {
				return Stream{ReadCloser: closeNoted{bytes.NewReader(snapshot), &closed}}, nil
			})
			if !closed.Load() {
				t.Error("the member's stream is still open")
			}
			return info, err
		}
		_, err := save(hang, crawl)
		backuptest.FailsWith(t, err, "no snapshot was saved", "no progress")
		unpruned, err := save(crawl, hang)
		backuptest.FailsWith(t, err, "was saved, but", "no progress")

		close(thaw)
		synctest.Wait()
		backuptest.Holds(t, dir, earlier, unpruned.Name)
		slow, err := save(crawl, crawl)
		must(t, err)
		backuptest.Holds(t, dir, slow.Name)
	})
}
