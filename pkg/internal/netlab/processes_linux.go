package netlab

import (
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// processes starts and reaps child processes. os/exec would not do, because as PID 1 the supervisor must reap orphans too.
type processes struct {
	mu    sync.Mutex
	byPID map[int]*process
	named map[string]int
}

type process struct {
	exited   chan struct{}
	exitCode int
	ended    bool
}

func newProcesses() *processes {
	ps := &processes{byPID: map[int]*process{}, named: map[string]int{}}
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	go func() {
		for range children {
			ps.reap()
		}
	}()
	return ps
}

func (ps *processes) reap() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if p := ps.byPID[pid]; p != nil && !p.ended {
			if p.exitCode, p.ended = status.ExitStatus(), true; status.Signaled() {
				p.exitCode = 128 + int(status.Signal())
			}
			close(p.exited)
		}
	}
}

func (ps *processes) spawn(program Program, stdio []*os.File) (int, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if old := ps.byPID[ps.named[program.Name]]; old != nil && !old.ended {
		return 0, fmt.Errorf("%s is running already", program.Name)
	}
	attr := &syscall.ProcAttr{Dir: program.Dir, Env: program.Env, Sys: &syscall.SysProcAttr{Setsid: true}}
	for _, f := range stdio {
		attr.Files = append(attr.Files, f.Fd())
	}
	pid, err := syscall.ForkExec(program.Path, program.Args, attr)
	if err != nil {
		return 0, fmt.Errorf("starting %s: %w", program.Path, err)
	}
	if ps.byPID[pid] = (&process{exited: make(chan struct{})}); program.Name != "" {
		ps.named[program.Name] = pid
	}
	return pid, nil
}

func (ps *processes) find(name string) (pid int, running bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	pid = ps.named[name]
	return pid, pid != 0 && !ps.byPID[pid].ended
}

func (ps *processes) signal(req signalRequest) {
	switch sent := ps.send(req); {
	case sent && req.Group && req.Signal == syscall.SIGKILL:
		// A child that outlasts the first process would still hold its ports and its locks.
		killGroup(req.PID)
	case sent && req.Group && req.Signal == syscall.SIGSTOP:
		stopGroup(req.PID)
	}
}

func (ps *processes) send(req signalRequest) (sent bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p := ps.byPID[req.PID]; p == nil || p.ended {
		return false
	}
	if req.Group {
		req.PID = -req.PID
	}
	return syscall.Kill(req.PID, req.Signal) == nil
}

// killGroup returns once the group's last process is reaped.
func killGroup(group int) {
	for syscall.Kill(-group, syscall.SIGKILL) == nil {
		time.Sleep(2 * time.Millisecond)
	}
}

// stopGroup returns once no thread of the group can act. The kernel hands a stop signal to one thread, and the
// others go on while that one waits for a core or a disk. So each thread that is still awake gets its own.
func stopGroup(group int) {
	// Where the supervisor could not mount /proc, the IDs in it are another namespace's.
	if self, err := procfs.Self(); err != nil || self.PID != os.Getpid() {
		return
	}
	for stopAwakeThreads(group) {
		time.Sleep(time.Millisecond)
	}
}

func stopAwakeThreads(group int) (found bool) {
	all, _ := procfs.AllProcs()
	for _, process := range all {
		if its, err := syscall.Getpgid(process.PID); err != nil || its != group {
			continue
		}
		threads, _ := procfs.AllThreads(process.PID)
		for _, thread := range threads {
			// A thread in an uninterruptible wait stops as it leaves the kernel. Its wait may last as long as the freeze.
			if stat, err := thread.Stat(); err == nil && (stat.State == "R" || stat.State == "S") {
				_ = syscall.Tgkill(process.PID, thread.PID, syscall.SIGSTOP)
				found = true
			}
		}
	}
	return found
}

func (ps *processes) wait(pid int) (int, error) {
	ps.mu.Lock()
	p := ps.byPID[pid]
	ps.mu.Unlock()
	if p == nil {
		return 0, fmt.Errorf("no process %d was started", pid)
	}
	<-p.exited
	return p.exitCode, nil
}

// killAll ends each process group that was started here, and waits until it can no longer write to the
// directory, which is removed next. A process that left its group ends with the namespace.
func (ps *processes) killAll() {
	ps.mu.Lock()
	groups := slices.Collect(maps.Keys(ps.byPID))
	ps.mu.Unlock()
	for _, group := range groups {
		killGroup(group)
	}
}
