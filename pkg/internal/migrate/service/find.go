package service

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Kind recognises a program.
type Kind struct {
	// Command is how the name of its file begins.
	Command string
	// Subcommand and Matches, if set, tell it from others of that name.
	Subcommand string
	Matches    func(state.Flags) bool
}

// APIServer is kube-apiserver.
var APIServer = Kind{Command: "kube-apiserver"}

// Etcd is the stock etcd that listens for peers on that port. Port 0 stands for any.
func Etcd(peerPort uint16) Kind {
	return Kind{Command: "etcd", Matches: func(flags state.Flags) bool {
		return slices.ContainsFunc(flags.List("listen-peer-urls"), func(url string) bool {
			return peerPort == 0 || strings.HasSuffix(strings.TrimSuffix(url, "/"), ":"+strconv.Itoa(int(peerPort)))
		})
	}}
}

// CheckEtcdConfig refuses a host that has an etcd with an unreadable config file, since Etcd cannot recognise that one.
func CheckEtcdConfig(ctx context.Context, manifests string) error {
	unread := Kind{Command: "etcd", Matches: func(flags state.Flags) bool { return len(flags) == 1 && flags.Get("config-file") != "" }}
	if found := unread.Find(ctx, manifests); len(found) > 0 {
		return fail.Invalid.Errorf("no settings can be read from %s, the config file of this host's etcd; run as a user who may read it, and check that it is valid YAML", found[0].Flags.Get("config-file"))
	}
	return nil
}

func (k Kind) names(args []string) bool {
	return len(args) > 0 && strings.HasPrefix(filepath.Base(args[0]), k.Command) && (k.Subcommand == "" || slices.Index(args, k.Subcommand) == 1)
}

func (k Kind) is(p state.Program) bool {
	return k.names(p.Args) && (k.Matches == nil || k.Matches(p.Flags))
}

// Find lists the host's programs of that kind: the static pods in manifests, or if there is none, the running processes.
// A process that is not the main one of a systemd unit gives a Program that does not exist.
func (k Kind) Find(ctx context.Context, manifests string) (found []state.Program) {
	entries, _ := os.ReadDir(manifests)
	for _, entry := range entries {
		// The kubelet passes over the same files: those whose name starts with a dot, and those that it cannot read.
		if p, err := ReadPod(filepath.Join(manifests, entry.Name())); err == nil && !strings.HasPrefix(entry.Name(), ".") && k.is(p) {
			found = append(found, p)
		}
	}
	if len(found) > 0 {
		return found
	}
	for proc, p := range k.processes {
		p.Unit = unitOf(ctx, proc)
		found = append(found, p)
	}
	return found
}

// Runs reports whether a process of that kind has all these flags.
func (k Kind) Runs(with ...state.Flag) bool {
	for _, p := range k.processes {
		if !slices.ContainsFunc(with, func(f state.Flag) bool { return p.Flags.Get(f.Name) != f.Value }) {
			return true
		}
	}
	return false
}

func (k Kind) processes(yield func(procfs.Proc, state.Program) bool) {
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		// "etcdpivot gateway replace" looks like the gateway.
		if args, _ := proc.CmdLine(); k.names(args) && proc.PID != os.Getpid() {
			if p := describe(proc, args); k.is(p) && !yield(proc, p) {
				return
			}
		}
	}
}

// describe leaves out what it may not read, as for a process of another user.
func describe(proc procfs.Proc, args []string) state.Program {
	environment, _ := proc.Environ()
	cwd, _ := proc.Cwd()
	status, _ := proc.NewStatus()
	flags := ReadFlags(args, environment, func(path string) ([]byte, error) {
		return os.ReadFile(filepath.Join("/proc", strconv.Itoa(proc.PID), "root", absolute(cwd, path)))
	})
	for i, f := range flags {
		if isPath(f) {
			flags[i].Value = absolute(cwd, f.Value)
		}
	}
	return state.Program{Args: args, Flags: flags, Unprivileged: status.UIDs[1] != 0}
}

func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// unitOf returns "" for a process that systemd would not stop directly, such as one in a container that a unit starts.
func unitOf(ctx context.Context, proc procfs.Proc) string {
	groups, _ := proc.Cgroups()
	for _, group := range groups {
		if unit := Unit(filepath.Base(group.Path)); strings.HasSuffix(string(unit), ".service") && unit.property(ctx, "MainPID") == strconv.Itoa(proc.PID) {
			return string(unit)
		}
	}
	return ""
}
