package server

import (
	"context"
	"io"
	"os"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == process.Command {
		_ = Main()
		return
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// niceness starts a child, and returns that of each of its threads.
func niceness(t *testing.T, spawn func(context.Context, io.Writer) (*process.Process, error)) (all []int) {
	child, err := spawn(t.Context(), io.Discard)
	check(t, err)
	defer child.Kill()
	check(t, process.SetLogFormat.Send(t.Context(), child.Conn, api.LogJSON))
	processes, err := procfs.AllProcs()
	check(t, err)
	for _, p := range processes {
		if stat, err := p.Stat(); err != nil || stat.PPID != os.Getpid() {
			continue
		}
		threads, err := procfs.AllThreads(p.PID)
		check(t, err)
		for _, thread := range threads {
			stat, err := thread.Stat()
			check(t, err)
			all = append(all, stat.Nice)
		}
	}
	return all
}

func TestEveryThreadOfASideJobYieldsToTheMember(t *testing.T) {
	member, sideJob := niceness(t, process.Spawn), niceness(t, process.SpawnSideJob)
	if len(member) < 2 || len(sideJob) < 2 {
		t.Fatalf("the threads were not found: %v and %v", member, sideJob)
	}
	for _, nice := range sideJob {
		if want := min(member[0]+sideJobNiceness, 19); nice != want {
			t.Fatalf("the side job's threads have the niceness %v, want %d", sideJob, want)
		}
	}
}
