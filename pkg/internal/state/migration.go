package state

import (
	"slices"
	"strings"
)

// Migration is in the cluster state for as long as some members may be stock etcd.
type Migration struct {
	// Eject means that the members go to stock etcd. Otherwise they come from it.
	Eject bool `json:"eject,omitempty"`
	// Etcd is the minor version of the stock members, such as 3.6.
	Etcd string `json:"etcd"`
	// Members keep their IDs and their data through the migration.
	Members []Member `json:"members"`
}

// MemberOn returns the member that migrates on that host. A nil Migration has none.
func (m *Migration) MemberOn(host string) (Member, bool) {
	if m != nil {
		if i := slices.IndexFunc(m.Members, func(member Member) bool { return member.Name == host }); i >= 0 {
			return m.Members[i], true
		}
	}
	return Member{}, false
}

// StockHost is how stock etcd runs on a host, or ran there. It is written before a swap changes anything, so that
// a rerun, a failed trial and a later ejection all know what to put back.
type StockHost struct {
	Etcd Program `json:"etcd"`
	// APIServer is zero if the host has no kube-apiserver that a swap can stop and start.
	APIServer Program `json:"apiServer,omitzero"`
	// StockAPIServer is that program as it ran before the adoption.
	StockAPIServer Program `json:"stockAPIServer,omitzero"`
	// UID and GID own etcd's data.
	UID    int    `json:"uid"`
	GID    int    `json:"gid"`
	Runner Runner `json:"runner"`
}

// Runner says which program runs a host's member.
type Runner string

// The runners. Swapping lasts from before the first program is stopped until the last runs again.
const (
	RunnerStock     Runner = "Stock"
	RunnerSwapping  Runner = "Swapping"
	RunnerEtcdpivot Runner = "Etcdpivot"
)

// Program is a static pod or a systemd unit, with the command that it runs.
type Program struct {
	// Manifest or Unit is set.
	Manifest string   `json:"manifest,omitempty"`
	Unit     string   `json:"unit,omitempty"`
	Args     []string `json:"args"`
	// Flags include those from its environment and its config file. Their paths are the host's.
	Flags Flags `json:"flags"`
	// Unprivileged means that it does not run as root, and so cannot read a bundle's keys.
	Unprivileged bool `json:"unprivileged,omitempty"`
}

// Exists reports whether p names a program.
func (p Program) Exists() bool { return p.Manifest != "" || p.Unit != "" }

// Flag is one setting of a program, by the name that it has on the command line.
type Flag struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Flags are a program's settings. Of two with one name, the later counts.
type Flags []Flag

// Get returns the value of that flag, or "".
func (fs Flags) Get(name string) string {
	for _, f := range slices.Backward(fs) {
		if f.Name == name {
			return f.Value
		}
	}
	return ""
}

// List returns the comma-separated values of that flag.
func (fs Flags) List(name string) []string {
	return strings.FieldsFunc(fs.Get(name), func(r rune) bool { return r == ',' || r == ' ' })
}

// EjectFile is one of the certificates, keys and manifests that stock etcd needs on a host.
type EjectFile struct {
	Name string `json:"name"`
	Data []byte `json:"data"`
}
