package bundle

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// RecordFile holds the host's Record.
func (d Dir) RecordFile() state.File[state.Record] {
	return state.File[state.Record](d.Path(StateDir, "record.json"))
}

// StateFile holds the host's copy of the cluster state, which also pins the host to that cluster.
func (d Dir) StateFile() state.File[state.ClusterState] {
	return state.File[state.ClusterState](d.Path(StateDir, "desired.json"))
}

// SetAsideFile holds the label of the data that the operator said to set aside, until that is done.
func (d Dir) SetAsideFile() state.File[api.ID] {
	return state.File[api.ID](d.Path(StateDir, "set-aside.json"))
}

// FoundingSnapshotFile names the snapshot that this host is to found the cluster from, until it has.
func (d Dir) FoundingSnapshotFile() state.File[string] {
	return state.File[string](d.Path(StateDir, "seed.json"))
}

// BackupFile holds the host's last snapshot.
func (d Dir) BackupFile() state.File[state.BackupState] {
	return state.File[state.BackupState](d.Path(StateDir, "backup.json"))
}

// RouteFile holds the gateway's Route.
func (d Dir) RouteFile() state.File[state.Route] {
	return state.File[state.Route](d.Path(GatewayDir, "route.json"))
}

// RouteCopyFile keeps the gateway's cluster pinned if RouteFile is damaged.
func (d Dir) RouteCopyFile() state.File[state.Route] {
	return state.File[state.Route](d.Path(GatewayDir, "route-copy.json"))
}

// PinFile holds the admin bundle's Pin.
func (d Dir) PinFile() state.File[state.Pin] {
	return state.File[state.Pin](d.Path(StateDir, "pin.json"))
}

// TokensFile holds the tokens that the admin bundle made before there was a cluster to register them with.
func (d Dir) TokensFile() state.File[[]state.Token] {
	return state.File[[]state.Token](d.Path(StateDir, "tokens.json"))
}

// GatewayReplacementFile exists while the host's gateway is being replaced.
func (d Dir) GatewayReplacementFile() state.File[state.GatewayReplacement] {
	return state.File[state.GatewayReplacement](d.Path(StateDir, "gateway-replacement.json"))
}

// DrillFile holds the host's last trial restore.
func (d Dir) DrillFile() state.File[state.DrillState] {
	return state.File[state.DrillState](d.Path(StateDir, "drill.json"))
}

// DrillIdentity is where an operator puts the age key with which a drill decrypts the backups.
func (d Dir) DrillIdentity() string { return d.Path(PrivateDir, "backup-identity") }

// StockFile holds how stock etcd runs on the host, or ran there.
func (d Dir) StockFile() state.File[state.StockHost] {
	return state.File[state.StockHost](d.Path(StateDir, "stock.json"))
}

// EjectDir holds the files that stock etcd needs on the host, from the first step of an ejection until the host's own.
func (d Dir) EjectDir() string { return d.Path(PrivateDir, "eject") }

// WriteEjectFiles replaces the content of EjectDir.
func (d Dir) WriteEjectFiles(files []state.EjectFile) error {
	err := os.RemoveAll(d.EjectDir())
	for _, f := range files {
		err = errors.Join(err, atomicfile.Write(filepath.Join(d.EjectDir(), filepath.Base(f.Name)), f.Data, atomicfile.Secret))
	}
	return err
}

// IssuedFile holds the certificates that "certs issue" has signed with this bundle.
func (d Dir) IssuedFile() state.File[[]state.Issued] {
	return state.File[[]state.Issued](d.Path(StateDir, "issued.json"))
}

// StillIssued returns the certificates in IssuedFile that have not expired.
func (d Dir) StillIssued() []state.Issued {
	issued, _ := d.IssuedFile().ReadOrZero()
	return slices.DeleteFunc(issued, func(i state.Issued) bool { return i.NotAfter.Before(time.Now()) })
}

// IssuedSightings returns StillIssued as certificates that have not been used.
func (d Dir) IssuedSightings() (sightings []state.Sighting) {
	issuer, _ := pki.ReadIssuer(d.Issuer().Cert)
	for _, issued := range d.StillIssued() {
		s := state.Sighting{Certificate: issued.Certificate}
		if s.Name, s.NotAfter = issued.Name, issued.NotAfter; issuer.Chain != nil {
			s.Issuer, s.IssuerGeneration = issuer.Host(), issuer.Generation()
		}
		sightings = append(sightings, s)
	}
	return sightings
}

// SightingsFile holds the consumers' certificates that the host's member has let in.
func (d Dir) SightingsFile() state.File[[]state.Sighting] {
	return state.File[[]state.Sighting](d.Path(StateDir, "consumers.json"))
}

// ConsentFile holds the new root that the host's root user has consented to.
func (d Dir) ConsentFile() state.File[state.Consent] {
	return state.File[state.Consent](d.Path(StateDir, "consent.json"))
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

// PublisherTokenFile holds the token that takes over from the kubeconfig's client certificate.
func (d Dir) PublisherTokenFile() state.File[state.PublisherToken] {
	return state.File[state.PublisherToken](d.Path(PrivateDir, "publisher-token.json"))
}
