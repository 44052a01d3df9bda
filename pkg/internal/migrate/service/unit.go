package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

// dropInDir is the administrator's directory of units, whose drop-ins apply wherever a unit's own file is.
const dropInDir = "/etc/systemd/system"

// Unit is a systemd unit, by its name or, if a swap defines it, by the path of its file.
type Unit string

func (u Unit) name() string   { return filepath.Base(string(u)) }
func (u Unit) String() string { return "the unit " + u.name() }

func (u Unit) dropIn(name string) string {
	return filepath.Join(dropInDir, u.name()+".d", "etcdpivot-"+name+".conf")
}

// hold keeps the unit from starting. Masking would fail for a unit whose file is in dropInDir, and would fail the
// units that require it, as kube-apiserver's often does.
func (u Unit) hold() error {
	path := u.dropIn("stopped")
	text := "# etcdpivot has stopped this unit. It cannot start while this file exists.\n[Unit]\nConditionPathExists=!" + strings.ReplaceAll(path, "%", "%%") + "\n"
	return atomicfile.Write(path, []byte(text), atomicfile.Public)
}

func (u Unit) Define(ctx context.Context, write func(path string) error) error {
	if err := u.hold(); err != nil {
		return err
	}
	if err := write(string(u)); err != nil {
		return err
	}
	return Systemctl(ctx, "enable", "--", string(u))
}

func (u Unit) Defined(ctx context.Context) bool { return u.property(ctx, "LoadState") == "loaded" }

func (u Unit) Start(ctx context.Context) error {
	if err := removeDropIn(u.dropIn("stopped")); err != nil {
		return err
	}
	// Without the file its condition is met, so the reload need not delay the start. Stock etcd's start would block until it has a quorum.
	if err := Systemctl(ctx, "start", "--no-block", "--", u.name()); err != nil {
		return err
	}
	return Systemctl(ctx, "daemon-reload")
}

func (u Unit) Stop(ctx context.Context) error {
	if !u.Defined(ctx) {
		return nil
	}
	if err := u.hold(); err != nil {
		return err
	}
	if err := Systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	if err := Systemctl(ctx, "stop", "--", u.name()); err != nil {
		return err
	}
	// A unit that has reached its limit of restarts would refuse the next start. This fails if it has not failed.
	_ = Systemctl(ctx, "reset-failed", "--", u.name())
	return nil
}

func (u Unit) Running(ctx context.Context) bool {
	pid := u.property(ctx, "MainPID")
	return pid != "" && pid != "0"
}

func (u Unit) Remove(ctx context.Context) error {
	if !u.Defined(ctx) {
		return removeDropIn(u.dropIn("stopped"))
	}
	if err := u.Stop(ctx); err != nil {
		return err
	}
	if err := Systemctl(ctx, "disable", "--", u.name()); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(string(u)), removeDropIn(u.dropIn("stopped")), Systemctl(ctx, "daemon-reload"))
}

// CommandFile is the drop-in that SetCommand writes.
func (u Unit) CommandFile() string { return u.dropIn("command") }

// SetCommand overrides the unit's command. Nil puts the unit's own back.
func (u Unit) SetCommand(ctx context.Context, args []string) (err error) {
	if args == nil {
		err = removeDropIn(u.CommandFile())
	} else {
		text := "# etcdpivot has changed the --etcd flags. Once the unit's own command has them, delete this file.\n[Service]\nExecStart=\nExecStart=" + render.UnitCommand(args) + "\n"
		err = atomicfile.Write(u.CommandFile(), []byte(text), atomicfile.Public)
	}
	if err != nil {
		return err
	}
	return Systemctl(ctx, "daemon-reload")
}

func removeDropIn(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// The directory stays if it has other files.
	defer os.Remove(filepath.Dir(path))
	return atomicfile.SyncDir(filepath.Dir(path))
}

// property is empty if systemd does not answer.
func (u Unit) property(ctx context.Context, name string) string {
	out, _ := exec.CommandContext(ctx, "systemctl", "show", "--value", "--property", name, "--", u.name()).Output()
	return strings.TrimSpace(string(out))
}

// Systemctl runs that command, and puts its output into the error.
func Systemctl(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s failed (%w): %s", strings.Join(args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}

// Runs reports whether the unit's process was started from the file that is at that path now.
func (u Unit) Runs(ctx context.Context, binary string) bool {
	running, err := os.Stat(filepath.Join("/proc", u.property(ctx, "MainPID"), "exe"))
	present, presentErr := os.Stat(binary)
	return err == nil && presentErr == nil && os.SameFile(running, present)
}
