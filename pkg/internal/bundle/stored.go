package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
)

// format is the version of every Stored file.
const format = 1

// ErrNewer is in the error for a file that a later release wrote.
var ErrNewer = errors.New("run the newer etcdpivot that wrote it")

// Stored is the path of a JSON file that holds a T under a format version.
type Stored[T any] string

type envelope[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

// Read returns the file's content, and whether there is a file.
func (s Stored[T]) Read() (T, bool, error) {
	var content envelope[T]
	data, err := os.ReadFile(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return content.Data, false, nil
	}
	if err != nil {
		return content.Data, false, err
	}
	// The version is read alone first: a newer file need not parse as ours.
	var header envelope[json.RawMessage]
	if json.Unmarshal(data, &header) == nil && header.Format > format {
		return content.Data, true, fmt.Errorf("%s has format %d, and this etcdpivot reads up to %d; %w", s, header.Format, format, ErrNewer)
	}
	// Without its data a record would read as that of a host that was never a member.
	if err := json.Unmarshal(data, &content); err != nil || content.Format < 1 || header.Data == nil {
		return content.Data, true, fmt.Errorf("%s is damaged; move it away, and this host asks the cluster for what it held", s)
	}
	return content.Data, true, nil
}

// ReadOrZero is for a file that the host can do without. One that cannot be read counts as absent, unless its format is newer.
func (s Stored[T]) ReadOrZero() (content T, err error) {
	read, _, err := s.Read()
	switch {
	case err == nil:
		return read, nil
	case errors.Is(err, ErrNewer):
		return content, err
	}
	return content, nil
}

// Write replaces the file durably.
func (s Stored[T]) Write(content T) error {
	data, err := json.MarshalIndent(envelope[T]{format, content}, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(string(s), append(data, '\n'), atomicfile.Public)
}

// Record is what a host knows of its own member. It is kept apart from the data,
// so that an unmounted disk does not look like a new host.
type Record struct {
	// Cluster and MemberID are those of the member that the host last took on.
	Cluster  plan.Identity `json:"cluster"`
	MemberID api.ID        `json:"memberID"`
	// Address is the one that the host chose, and keeps.
	Address netip.Addr `json:"address,omitzero"`
	// DataDir is the agent's --data-dir, if it has one, so that commands on the host look in the same place.
	DataDir string `json:"dataDir,omitempty"`
	// Etcd is the version that the cluster had last agreed on, such as 3.7.
	Etcd string `json:"etcd,omitempty"`
	// FoundingToken is set from drawing it until the founded member has its data on disk.
	// Until then nothing was served, so founding may start over.
	FoundingToken string `json:"foundingToken,omitempty"`
	// Restoring is the restored cluster whose first member this host last set out to build, so that it knows that data as its own.
	Restoring api.ID `json:"restoring,omitempty"`
	Retired   bool   `json:"retired,omitempty"`
}

// Admits reports whether the host may follow that cluster. A founding that never served binds it to none.
func (r Record) Admits(cluster plan.Identity) bool {
	return r.FoundingToken != "" || r.Cluster.Follows(cluster)
}

// StateCopy is a host's state, kept beside its data in case the bundle loses it.
type StateCopy struct {
	// Issuer is the key of the bundle that it belongs to. A host that is given to another cluster gets another.
	Issuer  []byte       `json:"issuer"`
	Record  Record       `json:"record"`
	Desired plan.Desired `json:"desired"`
}

// Pin is what the administrator's commands remember of the cluster that they first saw.
type Pin struct {
	Lineage api.ID `json:"lineage"`
	// Hosts are where it last answered.
	Hosts []PinnedHost `json:"hosts"`
}

// PinnedHost is a host with its address.
type PinnedHost struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
}

// Route is what a gateway remembers of the cluster.
type Route struct {
	Cluster plan.Identity `json:"cluster"`
	Members []netip.Addr  `json:"members"`
}

// RecordFile holds the host's Record.
func (d Dir) RecordFile() Stored[Record] { return Stored[Record](d.Path(StateDir, "record.json")) }

// DesiredFile holds the host's copy of the cluster's desired state, and so the cluster it has pinned.
func (d Dir) DesiredFile() Stored[plan.Desired] {
	return Stored[plan.Desired](d.Path(StateDir, "desired.json"))
}

// DisownedFile holds the label of the data that the operator said to set aside, until that is done.
func (d Dir) DisownedFile() Stored[api.ID] { return Stored[api.ID](d.Path(StateDir, "set-aside.json")) }

// SeedFile names the snapshot that this host is to found the cluster from, until it has.
func (d Dir) SeedFile() Stored[string] { return Stored[string](d.Path(StateDir, "seed.json")) }

// BackupFile holds the host's last snapshot.
func (d Dir) BackupFile() Stored[plan.BackupState] {
	return Stored[plan.BackupState](d.Path(StateDir, "backup.json"))
}

// RouteFile holds the gateway's Route.
func (d Dir) RouteFile() Stored[Route] { return Stored[Route](d.Path(GatewayDir, "route.json")) }

// RouteCopyFile keeps the gateway's cluster pinned if RouteFile is damaged.
func (d Dir) RouteCopyFile() Stored[Route] {
	return Stored[Route](d.Path(GatewayDir, "route-copy.json"))
}

// PinFile holds the admin bundle's Pin.
func (d Dir) PinFile() Stored[Pin] { return Stored[Pin](d.Path(StateDir, "pin.json")) }

// IssuedFile holds the certificates that "certs issue" has signed with this host's issuer.
func (d Dir) IssuedFile() Stored[[]Issued] { return Stored[[]Issued](d.Path(StateDir, "issued.json")) }

// Issued is a certificate for another consumer of etcd.
type Issued struct {
	Name     string    `json:"name"`
	NotAfter time.Time `json:"notAfter"`
}

// StillIssued returns those that have not expired.
func (d Dir) StillIssued() []Issued {
	issued, _ := d.IssuedFile().ReadOrZero()
	return slices.DeleteFunc(issued, func(i Issued) bool { return i.NotAfter.Before(time.Now()) })
}

// WriteConfig writes cluster.yaml.
func (d Dir) WriteConfig(cfg api.Cluster) error {
	cfg.ResourceVersion = 0
	data, err := cfg.YAML()
	if err != nil {
		return err
	}
	return atomicfile.Write(d.ConfigFile(), data, atomicfile.Public)
}
