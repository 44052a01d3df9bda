package machines

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// cgroup is a place in one hierarchy.
type cgroup struct {
	fsType, options, mountPoint string
	dir                         string
}

// cgroups is the same place in every hierarchy.
type cgroups []cgroup

// ownCgroups finds this process's. Machines nest below them, so that the caller's limits hold for them too.
func ownCgroups() (cgroups, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	mounts, mountsErr := os.ReadFile("/proc/self/mountinfo")
	if err := errors.Join(err, mountsErr); err != nil {
		return nil, err
	}
	var own cgroups
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		if c, mounted := findCgroup(string(mounts), controllers, path); mounted {
			own = append(own, c)
		}
	}
	if !slices.ContainsFunc(own, func(c cgroup) bool { return c.options == "memory" }) {
		// Under v2 a cgroup that holds a process, as the caller's does, cannot pass controllers down.
		return nil, errors.New("machines need the controllers of cgroup v1; boot with systemd.unified_cgroup_hierarchy=0")
	}
	return own, nil
}

func findCgroup(mountinfo, controllers, path string) (cgroup, bool) {
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, super := strings.Fields(before), strings.Fields(after)
		c := cgroup{fsType: super[0], options: controllers, mountPoint: mount[4]}
		first, _, _ := strings.Cut(controllers, ",")
		switch {
		case c.fsType == "cgroup2" && controllers == "":
			c.options = "rw"
		case c.fsType != "cgroup" || !slices.Contains(strings.Split(super[len(super)-1], ","), first):
			continue
		}
		if below, err := filepath.Rel(mount[3], path); err == nil && filepath.IsLocal(below) {
			c.dir = filepath.Join(c.mountPoint, below)
			return c, true
		}
	}
	return cgroup{}, false
}

func (cs cgroups) child(name string) cgroups {
	children := slices.Clone(cs)
	for i := range children {
		children[i].dir = filepath.Join(children[i].dir, name)
	}
	return children
}

func (cs cgroups) dirs() (dirs []string) {
	for _, c := range cs {
		dirs = append(dirs, c.dir)
	}
	return dirs
}

// mountTable is what guest/boot mounts.
func (cs cgroups) mountTable() (table string) {
	for _, c := range cs {
		table += fmt.Sprintln(c.fsType, c.options, c.mountPoint)
	}
	return table
}

func (cs cgroups) create() error {
	for _, c := range cs {
		if err := os.Mkdir(c.dir, 0o755); err != nil {
			return err
		}
		if !strings.Contains(c.options, "cpuset") {
			continue
		}
		// A new cpuset is empty, and takes no process.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(filepath.Dir(c.dir), file))
			if err == nil {
				err = os.WriteFile(filepath.Join(c.dir, file), value, 0)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// weigh gives the cgroups the processor time of that many threads, when there is too little for all.
func (cs cgroups) weigh(threads int) error {
	const sharesOfAThread = 1024
	for _, c := range cs {
		if slices.Contains(strings.Split(c.options, ","), "cpu") {
			return os.WriteFile(filepath.Join(c.dir, "cpu.shares"), []byte(strconv.Itoa(threads*sharesOfAThread)), 0)
		}
	}
	return nil
}

// remove fails while any process is left in them.
func (cs cgroups) remove() error {
	for _, c := range cs {
		if err := removeCgroup(c.dir); err != nil {
			return err
		}
	}
	return nil
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	return os.Remove(dir)
}
