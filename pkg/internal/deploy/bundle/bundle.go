// Package bundle reads and writes a bundle, the directory of config, keys and state that an agent, gateway or command runs from.
package bundle

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Dir is a bundle's directory. Its methods name the files in it.
type Dir string

// The directories of a bundle.
const (
	PKIDir       = "pki"     // mounted into kube-apiserver
	PrivateDir   = "private" // every other key
	StateDir     = "state"   // written by the agent
	GatewayDir   = "gateway" // written by the gateway
	ManifestsDir = "manifests"
	SystemdDir   = "systemd"
)

// Path joins elements to the directory.
func (d Dir) Path(elem ...string) string {
	return filepath.Join(append([]string{string(d)}, elem...)...)
}

// ConfigFile is the config as rendered, or as last applied.
func (d Dir) ConfigFile() string { return d.Path("cluster.yaml") }

// BothRootsFile holds the old root and the new, while a host accepts both.
func (d Dir) BothRootsFile() string { return d.Path(PKIDir, "ca-both.crt") }

// Next and Former hold the root and the admin certificate that an admin bundle is changing to, and from.
func (d Dir) Next() Dir   { return Dir(d.Path(PrivateDir, "next")) }
func (d Dir) Former() Dir { return Dir(d.Path(PrivateDir, "former")) }

// CAFile is the root certificate.
func (d Dir) CAFile() string { return d.Path(PKIDir, "ca.crt") }

// Root is the root CA, in the admin bundle.
func (d Dir) Root() pki.Files { return pki.Files{Cert: d.CAFile(), Key: d.Path(PrivateDir, "ca.key")} }

// Admin is the administrator's certificate, in the admin bundle.
func (d Dir) Admin() pki.Files { return d.public("client") }

// APIServerClient is kube-apiserver's certificate, in a host bundle.
func (d Dir) APIServerClient() pki.Files { return d.public("apiserver-client") }

// Issuer is a host's own CA.
func (d Dir) Issuer() pki.Files { return d.private("issuer") }

// Applying holds the key that a machine has drawn, from just before it asks to be enrolled until it has its issuer.
func (d Dir) Applying() pki.Files { return d.private("applying") }

// Host is a host's serving and peer certificate.
func (d Dir) Host() pki.Files { return d.private("host") }

// APIServerClientOriginal is the copy from which APIServerClient is put back if it is overwritten.
func (d Dir) APIServerClientOriginal() pki.Files { return d.private("apiserver-client") }

// S3Credentials is a file in the format of ~/.aws/credentials that the user may add.
func (d Dir) S3Credentials() string { return d.Path(PrivateDir, "aws-credentials") }

func (d Dir) public(name string) pki.Files {
	return pki.Files{Cert: d.Path(PKIDir, name+".crt"), Key: d.Path(PKIDir, name+".key")}
}

func (d Dir) private(name string) pki.Files {
	path := d.Path(PrivateDir, name+".pem")
	return pki.Files{Cert: path, Key: path}
}

// Bundle is an opened bundle.
type Bundle struct {
	Dir
	// HostName is empty in the admin bundle, and where private/ is out of reach.
	HostName string
	// ByToken means that the host's issuer is a token's.
	ByToken bool
	// State is the newest that the bundle held when it was opened.
	State state.ClusterState
}

// Open reads a bundle. The saved cluster state, if there is one, overrides the rendered config.
func Open(path string) (*Bundle, error) { return open(path, Dir.readState) }

func open(path string, read func(Dir) (state.ClusterState, error)) (*Bundle, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(abs); err == nil && !info.IsDir() {
		return nil, fail.Invalid.Errorf("%s is a file; point --assets at a bundle's directory", path)
	}
	b := &Bundle{Dir: Dir(abs)}
	if b.State, err = read(b.Dir); err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	issuer, err := pki.ReadIssuer(b.Issuer().Cert)
	switch {
	case err == nil:
		b.HostName, b.ByToken = issuer.Host(), issuer.HostKey != nil
	case errors.Is(err, fs.ErrPermission):
		return nil, fail.Invalid.Errorf("%w; run as the bundle's owner, usually root", err)
	case !errors.Is(err, fs.ErrNotExist):
		return nil, fail.Invalid.Wrap(err)
	}
	return b, nil
}

// OpenHost is Open for commands that only make sense on a host.
func OpenHost(path string) (*Bundle, error) {
	b, err := Open(path)
	if err == nil && b.HostName == "" {
		return nil, fail.Invalid.Errorf("%s is not a host's bundle; point --assets at hosts/NAME of the rendered directory", path)
	}
	return b, err
}

// ErrNone is in the error for a directory that holds no bundle.
var ErrNone = errors.New("not a bundle")

func (d Dir) readState() (state.ClusterState, error) {
	desired, found, err := d.StateFile().Read()
	if err != nil || found {
		desired.Config.Default()
		return desired, err
	}
	cfg, err := api.ReadFile(d.ConfigFile(), api.ForRunning)
	if errors.Is(err, fs.ErrNotExist) {
		hint := "render one, and point --assets or $ETCDPIVOT_ASSETS at its admin/ or hosts/NAME directory"
		if _, err := os.Stat(d.Path("admin")); err == nil {
			hint = "point --assets at its admin/ or hosts/NAME directory"
		}
		return desired, fail.Invalid.Errorf("%s is %w, for it has no cluster.yaml; %s", d, ErrNone, hint)
	}
	if err != nil {
		return desired, err
	}
	return desired.WithConfig(*cfg), nil
}

// Config returns the cluster's config.
func (b *Bundle) Config() *api.Cluster { return &b.State.Config }

// S3Of returns backup.s3 of the bundle at path, if there is one. A snapshot can be read without any, as after a disaster.
func S3Of(path string) api.S3 {
	d, _ := Dir(path).readState()
	return d.Config.Backup.S3
}

// Credentials returns the strongest identity in the bundle: the host's, or the administrator's.
func (b *Bundle) Credentials() pki.Credentials {
	creds := pki.Credentials{Cluster: b.Config().Name, CA: b.CAFile(), BothRoots: b.BothRootsFile(), Own: b.Admin()}
	if b.HostName != "" {
		creds.Own, creds.Issuer = b.Host(), b.Issuer()
	}
	return creds
}

// ClientCredentials returns the weakest identity in the bundle that opens etcd's client port.
func (b *Bundle) ClientCredentials() pki.Credentials {
	creds := b.Credentials()
	if _, err := os.Stat(b.APIServerClient().Cert); err == nil {
		creds.Own = b.APIServerClient()
	}
	return creds
}

// Is reports whether path leads to this directory, by whatever links or mounts.
func (d Dir) Is(path string) bool {
	a, aErr := os.Stat(string(d))
	b, bErr := os.Stat(path)
	return aErr == nil && bErr == nil && os.SameFile(a, b)
}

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
