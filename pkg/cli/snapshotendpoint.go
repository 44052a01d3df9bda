package cli

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// endpointFlags name an etcd without a bundle, as etcdctl's flags do.
type endpointFlags struct {
	url   string
	creds pki.Credentials
}

func (f *endpointFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.url, "endpoint", "", "use no bundle, and find the members of any etcd at this `[https://]HOST:PORT`, or http://HOST:PORT")
	flags.StringVar(&f.creds.CA, "cacert", "", "with --endpoint, the cluster's root certificate")
	flags.StringVar(&f.creds.Own.Cert, "cert", "", "with --endpoint, a client certificate")
	flags.StringVar(&f.creds.Own.Key, "key", "", "with --endpoint, that certificate's key")
	cmd.MarkFlagsRequiredTogether("cert", "key")
}

func (f *endpointFlags) hasCertificates() bool { return f.creds.CA+f.creds.Own.Cert != "" }

// resolve returns every address of the endpoint, which for the published Service is every serving voter.
func (f *endpointFlags) resolve(ctx context.Context, cluster string) (access backup.Access, members []netip.AddrPort, err error) {
	hostPort, plain := strings.CutPrefix(strings.TrimPrefix(f.url, "https://"), "http://")
	host, portText, _ := net.SplitHostPort(strings.TrimSuffix(hostPort, "/"))
	port, err := strconv.ParseUint(portText, 10, 16)
	switch {
	case err != nil || port == 0 || api.CheckJoinHost(host) != nil:
		return access, nil, fail.Invalid.Errorf("--endpoint is not HOST:PORT; write one member or Service, such as https://host-etcd.kube-system.svc:2379")
	case plain && f.hasCertificates():
		return access, nil, fail.Invalid.Errorf("an http:// endpoint uses no certificates; write https://, or leave out --cacert, --cert and --key")
	case !plain && f.creds.CA == "":
		return access, nil, fail.Invalid.Errorf("--endpoint needs --cacert to trust the server; give it, or write http:// for an etcd without TLS")
	case !plain:
		f.creds.Cluster = cluster
		if access.TLS, err = f.creds.EndpointTLS(host); err != nil {
			return access, nil, fail.Invalid.Errorf("%w; check --cacert, --cert and --key", err)
		}
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return access, nil, fmt.Errorf("%w; check --endpoint, and that the cluster is published", err)
	}
	for _, address := range addresses {
		members = append(members, netip.AddrPortFrom(address.Unmap(), uint16(port)))
	}
	return access, members, nil
}
