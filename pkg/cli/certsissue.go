package cli

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// maxCommonName is X.509's limit.
const maxCommonName = 64

// issuing is one run of "certs issue".
type issuing struct {
	name, dir string
	lifetime  api.Duration
}

func certsIssueCommand() *cobra.Command {
	var i issuing
	cmd := &cobra.Command{
		Use:   "issue --name NAME --out DIR",
		Short: "Write a certificate that opens etcd's client port, and no other",
		Long: "Write ca.crt, tls.crt and tls.key for another consumer of etcd, which can then read and write all data.\n" +
			"With a host's bundle its issuer signs, and the certificate is revoked when that host is removed or reissued.\n" +
			"With the admin bundle the root signs, and it cannot be revoked. To renew it, run this again.",
		Example: "  etcdpivot certs issue --name cilium --out cilium-etcd --lifetime 90d",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return i.run(cmd) },
	}
	cmd.Flags().StringVar(&i.name, "name", "", "who the certificate is for")
	cmd.Flags().StringVar(&i.dir, "out", "", "the directory to write to")
	cmd.Flags().TextVar(&i.lifetime, "lifetime", api.Duration(pki.LeafLifetime), "how long it lasts, as a `duration` such as 12h or 90d")
	require(cmd, "name", "out")
	return cmd
}

func (i issuing) run(cmd *cobra.Command) error {
	switch {
	case i.name == "" || len(i.name) > maxCommonName:
		return fail.Invalid.Errorf("--name has %d characters; write 1 to %d", len(i.name), maxCommonName)
	case i.dir == "":
		return fail.Invalid.Errorf("--out is empty; name a directory")
	}
	b, err := bundle.Open(assets(cmd))
	if err != nil {
		return err
	}
	signer, revocation, err := signerOf(b)
	if err != nil {
		return err
	}
	root, err := pki.ReadCert(b.CAFile())
	if err != nil {
		return fail.Invalid.Wrap(err)
	}
	caFile, files := filepath.Join(i.dir, "ca.crt"), pki.Files{Cert: filepath.Join(i.dir, "tls.crt"), Key: filepath.Join(i.dir, "tls.key")}
	if err := i.checkPlace(caFile, files, root); err != nil {
		return err
	}
	if err := atomicfile.Write(caFile, pki.EncodeCerts(root), atomicfile.Public); err != nil {
		return err
	}
	pair, err := files.Rotate(signer, pki.Client(i.name, time.Duration(i.lifetime)))
	if err != nil {
		return err
	}
	if err := i.note(b, pair.Cert()); err != nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "Warning: the bundle keeps no note of it (%v), so apply names it before a revocation only while it is connected\n", err)
	}
	warnOfEnds(cmd.ErrOrStderr(), b.Certificates())
	fmt.Fprintf(cmd.OutOrStdout(), "%s\n%s\n%s\nIt runs until %s, and nothing renews it.\n%s\n",
		caFile, files.Cert, files.Key, chainEnd(pair, root).Format(time.RFC3339), revocation)
	return nil
}

// note lets apply say whom the revocation of a host's bundle cuts off.
func (i issuing) note(b *bundle.Bundle, cert *x509.Certificate) error {
	if b.HostName == "" {
		return nil
	}
	return b.IssuedFile().Write(append(b.StillIssued(), state.Issued{Name: i.name, NotAfter: cert.NotAfter}))
}

// signerOf returns the bundle's CA, and says whether what it signs can be revoked.
func signerOf(b *bundle.Bundle) (signer pki.Pair, revocation string, err error) {
	if b.HostName == "" {
		signer, err = b.LoadRoot(b.Config())
		return signer, "The root signed it, so it cannot be revoked. One that is issued with a host's bundle can.", err
	}
	if signer, err = b.Issuer().Load(); err != nil {
		return signer, "", fail.Invalid.Errorf("%w; copy the host's bundle again", err)
	}
	if s := pki.Summarize(pki.KindIssuer, signer.Cert()); s.Expired {
		return signer, "", fail.Invalid.Errorf("%s", s.Warning())
	}
	return signer, fmt.Sprintf(`It is revoked with the bundle of %[1]s: by removing that host, or by "etcdpivot apply --reissue %[1]s".`, b.HostName), nil
}

// checkPlace lets a rerun renew its own files, and overwrite no one else's.
func (i issuing) checkPlace(caFile string, files pki.Files, root *x509.Certificate) error {
	const cure = "give --out another directory"
	if info, err := os.Stat(i.dir); err == nil && !info.IsDir() {
		return fail.Invalid.Errorf("%s is a file; %s", i.dir, cure)
	}
	ca, err := pki.ReadCert(caFile)
	ours := err == nil && ca.Equal(root)
	if !ours && !errors.Is(err, fs.ErrNotExist) {
		return fail.Unsafe.Errorf("%s is not this cluster's root; %s", caFile, cure)
	}
	// ca.crt is written first, so a key without it is not from an earlier run.
	if _, err := os.Stat(files.Key); err == nil && !ours {
		return fail.Unsafe.Errorf("%s is someone else's key; %s", files.Key, cure)
	}
	if old, err := pki.ReadCert(files.Cert); err == nil && (!ours || old.Subject.CommonName != i.name) {
		return fail.Unsafe.Errorf("%s is the certificate of %q; %s", files.Cert, old.Subject.CommonName, cure)
	}
	return nil
}

// chainEnd is when the pair stops working, which its issuer or the root may bring forward.
func chainEnd(pair pki.Pair, root *x509.Certificate) time.Time {
	end := root.NotAfter
	for _, cert := range pair.Chain {
		if cert.NotAfter.Before(end) {
			end = cert.NotAfter
		}
	}
	return end.UTC()
}
