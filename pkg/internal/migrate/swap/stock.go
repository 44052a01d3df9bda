package swap

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/adoption"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// This file sets stock etcd up for an ejection: from the manifest or unit that an adoption has stopped, or else from a new one.

const (
	// stock36Tag is the tag of Kubernetes' image of etcd 3.6 that kubeadm 1.36 uses.
	stock36Tag = "3.6.8-0"
	// minValidity is how long a certificate that is on the host must still last to be kept.
	minValidity = 30 * 24 * time.Hour
)

// stockSetup is what has to be written before stock etcd can start.
type stockSetup struct {
	// generated is the file of the ejection that defines it. It is empty if the host still has its own.
	generated string
	// image is empty if the manifest is left as it is.
	image string
}

// planStock puts the stock program into the journal.
func (s *swap) planStock(ctx context.Context, own members.Member, image string) (*stockSetup, error) {
	cfg, migration, setup := s.config(), s.bundle.State.Migration, &stockSetup{}
	original := s.host.Etcd.Exists() && s.stockSide().Defined(ctx)
	var err error
	if original && s.host.Etcd.Manifest != "" {
		s.host.Etcd, err = service.Pod{Manifest: s.host.Etcd.Manifest}.Read()
	}
	if err != nil || !migration.Eject && original {
		return setup, err
	}
	target, _ := version.ParseMinor(migration.Etcd)
	stored, _ := version.ParseMinor(own.StorageVersion)
	if _, err := os.Stat(s.bundle.EjectDir()); err != nil || stored.Compare(target) > 0 {
		return nil, fail.Unsafe.Errorf(`this host is not ready for etcd %s; run "etcdpivot eject" with the admin bundle again`, target)
	}
	if !original {
		if setup.generated, err = s.planGenerated(ctx); err != nil {
			return nil, err
		}
	}
	if ca, err := os.ReadFile(s.host.Etcd.Flags.Get("trusted-ca-file")); err == nil && !trusts(ca, s.bundle.CAFile()) {
		return nil, fail.Unsafe.Errorf("%s is not this cluster's root, as after a rotation of the root; move its directory away and run this again, which writes new certificates there", s.host.Etcd.Flags.Get("trusted-ca-file"))
	}
	if s.host.Etcd.Unit != "" {
		return setup, s.checkUnit(ctx, target, own)
	}
	if setup.image = cmp.Or(image, s.stockImage(target, original)); setup.image == "" {
		return nil, fail.Invalid.Errorf("no manifest in %s shows where this host gets its images; name etcd's with --image", cfg.Paths.Manifests)
	}
	return setup, s.checkImages(ctx, setup.image)
}

func (s *swap) planGenerated(ctx context.Context) (file string, err error) {
	cfg, args := s.config(), render.StockCommand(s.bundle.State, s.member)
	s.host.Etcd, s.host.UID, s.host.GID = state.Program{Args: args, Flags: service.ReadFlags(args, nil, os.ReadFile)}, 0, 0
	if cfg.Runtime == api.RuntimeSystemd {
		file, s.host.Etcd.Unit = render.StockUnit, filepath.Join(cfg.Paths.Units, render.StockUnit)
	} else {
		file, s.host.Etcd.Manifest = render.StockManifest, filepath.Join(cfg.Paths.Manifests, render.StockManifest)
	}
	if stock := s.stockSide(); stock.Defined(ctx) {
		return "", fail.Unsafe.Errorf("%s exists, and is not one that etcdpivot has stopped; remove it", stock)
	}
	if ours := s.ourSide().data; errors.Is(ours.checkMove(s.stockSide().data), errOtherFileSystem) {
		s.host.Etcd.Flags = append(s.host.Etcd.Flags, state.Flag{Name: "data-dir", Value: ours.root})
		s.Report.Warn(fmt.Sprintf("the data stays in %s, which is on another file system than %s. kubeadm expects it at one path on every node.", ours.root, render.KubeadmDataDir))
	}
	return filepath.Join(s.bundle.EjectDir(), file), nil
}

// checkUnit looks at what a swap leaves to the operator under systemd: the binary and the unit's own settings.
func (s *swap) checkUnit(ctx context.Context, target version.Minor, own members.Member) error {
	etcd := s.host.Etcd
	out, err := exec.CommandContext(ctx, etcd.Args[0], "--version").Output()
	if err != nil {
		return fail.Unsafe.Errorf("stock etcd cannot be run (%w); install etcd %s on this host", err, target)
	}
	var text string
	_, _ = fmt.Sscanf(string(out), "etcd Version: %s", &text)
	if found, _ := version.ParseMinor(text); found != target {
		return fail.Unsafe.Errorf("%s is etcd %s, and the cluster is being ejected to %s; install that, or run the first step again with --etcd-version", etcd.Args[0], text, target)
	}
	quota, _ := strconv.ParseInt(etcd.Flags.Get("quota-backend-bytes"), 10, 64)
	if limit := cmp.Or(api.Size(quota), adoption.StockQuota); own.Size > limit*4/5 && limit < s.config().Storage.Quota && !s.MayPause {
		return fail.Unsafe.Errorf("the database has %s, and %s had a quota of %s; raise its --quota-backend-bytes, and then pass --yes", own.Size, s.stockSide(), limit)
	}
	return nil
}

// stockImage keeps the host's own image if that has the version. Otherwise it looks for etcd where the host gets its other images.
func (s *swap) stockImage(target version.Minor, original bool) string {
	manifest := s.host.APIServer.Manifest
	if original {
		manifest = s.host.Etcd.Manifest
	}
	pod, err := service.Pod{Manifest: manifest}.Spec()
	if err != nil {
		return ""
	}
	repository, name := path.Split(pod.Spec.Containers[0].Image)
	name, _, _ = strings.Cut(name, "@")
	_, tag, _ := strings.Cut(name, ":")
	if found, _ := version.ParseMinor(tag); original && found == target {
		return pod.Spec.Containers[0].Image
	}
	if embedded, _ := version.ParseMinor(fault.EtcdVersion()); embedded == target {
		return repository + "etcd:" + fault.EtcdVersion() + "-0"
	}
	return repository + "etcd:" + stock36Tag
}

// setUp writes the journal, the certificates, and the manifest or unit in its stopped state.
func (s *swap) setUp(ctx context.Context, setup *stockSetup) error {
	if err := s.Record(s.host.Runner); err != nil || !s.bundle.State.Migration.Eject {
		return err
	}
	if err := s.ensureCertificates(setup); err != nil {
		return err
	}
	if setup.generated != "" {
		if err := s.to.Define(ctx, func(path string) error { return s.defineFrom(setup.generated, path) }); err != nil {
			return err
		}
	}
	if setup.image == "" {
		return nil
	}
	return service.Pod{Manifest: s.host.Etcd.Manifest}.Edit(func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Image = setup.image
		quota, _ := strconv.ParseInt(s.host.Etcd.Flags.Get("quota-backend-bytes"), 10, 64)
		if cmp.Or(api.Size(quota), adoption.StockQuota) != s.config().Storage.Quota {
			service.SetFlags(pod, render.StockSettings(s.bundle.State)[0])
		}
		for _, f := range etcdconfig.Flags(s.config()) {
			// The former gates may include some that the config cannot express.
			if f.Name != "feature-gates" && s.host.Etcd.Flags.Get(f.Name) != f.Value {
				service.SetFlags(pod, f)
			}
		}
	})
}

// defineFrom copies the generated file. A manifest is first given the host's data directory, so that a rerun can read it there.
func (s *swap) defineFrom(generated, path string) error {
	if s.host.Etcd.Manifest != "" {
		err := service.Pod{Manifest: generated}.Edit(func(pod *corev1.Pod) { pod.Spec.Volumes[0].HostPath.Path = s.to.data.root })
		if err != nil {
			return err
		}
	}
	text, err := os.ReadFile(generated)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, atomicfile.Public)
}

// ensureCertificates keeps those that still work, since they may have names and a lifetime of the operator's choosing.
func (s *swap) ensureCertificates(setup *stockSetup) error {
	etcd, server := s.host.Etcd.Flags, s.host.StockAPIServer.Flags
	if !s.host.StockAPIServer.Exists() && (s.host.APIServer.Exists() || setup.generated != "") {
		server = s.stockFlags()
	}
	ca, issued := etcd.Get("trusted-ca-file"), s.bundle.EjectDir()
	root, err := pki.ReadCert(s.bundle.CAFile())
	if err != nil {
		return err
	}
	errs := []error{copyIfAbsent(s.bundle.CAFile(), ca), copyIfAbsent(s.bundle.CAFile(), etcd.Get("peer-trusted-ca-file")), copyIfAbsent(s.bundle.CAFile(), server.Get("etcd-cafile"))}
	ensure := func(name string, at pki.Files) {
		errs = append(errs, ensurePair(root, render.StockPair(issued, name), at, s.host.UID, s.host.GID))
	}
	ensure(render.StockServer, pki.Files{Cert: etcd.Get("cert-file"), Key: etcd.Get("key-file")})
	ensure(render.StockPeer, pki.Files{Cert: etcd.Get("peer-cert-file"), Key: etcd.Get("peer-key-file")})
	ensure(render.StockAPIServer, pki.Files{Cert: server.Get("etcd-certfile"), Key: server.Get("etcd-keyfile")})
	if dir := filepath.Dir(ca); s.host.Etcd.Manifest != "" && dir == render.StockPKI(s.config()) {
		ensure(render.StockHealthcheck, render.StockPair(dir, render.StockHealthcheck))
		errs = append(errs, copyIfAbsent(render.StockPair(issued, render.StockCA).Key, render.StockPair(dir, render.StockCA).Key))
	}
	return errors.Join(errs...)
}

func ensurePair(root *x509.Certificate, issued, at pki.Files, uid, gid int) error {
	if at.Cert == "" {
		return nil
	}
	if old, err := at.Load(); err == nil && old.Cert().NotAfter.Sub(fault.Now()) > minValidity {
		if _, err := pki.Verify(old.Chain, root, x509.ExtKeyUsageAny); err == nil {
			return nil
		}
	}
	if oldUID, oldGID, err := ownerOf(at.Key); err == nil {
		uid, gid = oldUID, oldGID
	}
	pair, err := issued.Load()
	if err == nil {
		err = at.Save(pair)
	}
	if err != nil {
		return err
	}
	return os.Chown(at.Key, uid, gid)
}

func copyIfAbsent(from, to string) error {
	if _, err := os.Stat(to); to == "" || !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return atomicfile.Write(to, data, info.Mode().Perm())
}

// trusts reports whether a file of CA certificates has the root.
func trusts(certificates []byte, rootFile string) bool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(certificates)
	root, err := pki.ReadCert(rootFile)
	if err == nil {
		_, err = root.Verify(x509.VerifyOptions{Roots: pool, CurrentTime: fault.Now(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	}
	return err == nil
}
