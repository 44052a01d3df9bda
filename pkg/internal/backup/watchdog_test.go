package backup

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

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
		failsWith(t, err, "no progress for 30s")
	})
	holds(t, dir, old)
}

// sluggish is a store whose writes and listings first wait for those functions, whatever becomes of their context.
type sluggish struct {
	store
	beforeWrite, beforeList func()
}

func (s sluggish) put(ctx context.Context, name string, fill func(io.Writer) error, check func(io.Reader) error) error {
	return s.store.put(ctx, name, func(w io.Writer) error {
		return fill(writerFunc(func(p []byte) (int, error) {
			s.beforeWrite()
			return w.Write(p)
		}))
	}, check)
}

func (s sluggish) list(ctx context.Context, dir string) ([]state.StoredFile, error) {
	if dir == "" {
		s.beforeList()
	}
	return s.store.list(ctx, dir)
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
	snapshot := startEtcd(t, 40).snapshot(t)
	synctest.Test(t, func(t *testing.T) {
		dir, thaw := dirWith(t, earlier), make(chan struct{})
		hang, crawl := func() { <-thaw }, func() { time.Sleep(stallLimit - time.Second) }
		save := func(beforeWrite, beforeList func()) (Saved, error) {
			var closed atomic.Bool
			w := writer{store: sluggish{directory{path: dir}, beforeWrite, beforeList}, watchdog: newWatchdog(), Options: keeping(1, Options{Shelf: shelfOf(dir, "prod")})}
			info, err := w.save(t.Context(), func(context.Context) (Stream, error) {
				return Stream{ReadCloser: closeNoted{bytes.NewReader(snapshot), &closed}}, nil
			})
			if !closed.Load() {
				t.Error("the member's stream is still open")
			}
			return info, err
		}
		_, err := save(hang, crawl)
		failsWith(t, err, "no snapshot was saved", "no progress")
		unpruned, err := save(crawl, hang)
		failsWith(t, err, "was saved, but", "no progress")

		close(thaw)
		synctest.Wait()
		holds(t, dir, earlier, unpruned.Name)
		slow, err := save(crawl, crawl)
		must(t, err)
		holds(t, dir, slow.Name)
	})
}
