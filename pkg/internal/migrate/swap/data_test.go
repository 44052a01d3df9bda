package swap

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

func TestDataMovesThereAndBack(t *testing.T) {
	dir := t.TempDir()
	at := func(name string, stock bool) place {
		return place{root: filepath.Join(dir, name), wal: filepath.Join(dir, name+"-wal"), uid: os.Getuid(), gid: os.Getgid(), stock: stock}
	}
	stock, ours := at("etcd", true), at("etcdpivot", false)
	files := func(p place) []string { return []string{p.dir().DB(), filepath.Join(p.wal, "0.wal")} }
	for _, file := range files(stock) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	if err := stock.checkMove(place{root: ours.root}); !fail.Unsafe.Is(err) {
		t.Errorf("a move that leaves the WAL behind: %v", err)
	}
	for _, move := range [][2]place{{stock, ours}, {ours, stock}} {
		from, to := move[0], move[1]
		if err := errors.Join(from.checkMove(to), from.moveTo(t.Context(), to), from.moveTo(t.Context(), to)); err != nil {
			t.Fatal(err)
		}
		for _, file := range files(to) {
			if _, err := os.Stat(file); err != nil {
				t.Error(err)
			}
		}
		if err := os.MkdirAll(stock.parts()[0], 0o700); (err == nil) != to.stock {
			t.Errorf("stock etcd must be able to open its directory only when the data is there: %v", err)
		}
	}
	if err := os.Mkdir(ours.parts()[0], 0o700); err != nil {
		t.Fatal(err)
	}
	if err := stock.checkMove(ours); !fail.Unsafe.Is(err) {
		t.Errorf("a move onto other data: %v", err)
	}
}
