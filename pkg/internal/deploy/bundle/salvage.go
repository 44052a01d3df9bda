package bundle

import (
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Salvage opens a bundle whose keys are intact but whose config is damaged. The resulting cluster state is only good
// for asking a host for the real one. A file in a newer format is not damage, and is still refused.
func Salvage(path string) (*Bundle, error) { return open(path, Dir.salvageState) }

func (d Dir) salvageState() (desired state.ClusterState, err error) {
	if _, err := d.StateFile().ReadOrZero(); err != nil {
		return desired, err
	}
	if cfg, err := api.ReadFile(d.ConfigFile(), api.ForRunning); err == nil {
		return desired.WithConfig(*cfg), nil
	}
	cert, err := pki.ReadCert(d.Issuer().Cert)
	if err != nil {
		cert, err = pki.ReadCert(d.Admin().Cert)
	}
	if err != nil {
		return desired, err
	}
	desired.Config.Name = pki.ClusterOf(cert)
	desired.Config.Default()
	return desired, nil
}
