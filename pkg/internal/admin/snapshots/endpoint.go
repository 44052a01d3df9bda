package snapshots

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Endpoint names an etcd without a bundle, as etcdctl's flags do.
type Endpoint struct {
	URL         string
	Credentials pki.Credentials
}

// HasCertificates reports whether a CA or a client certificate is named.
func (e Endpoint) HasCertificates() bool { return e.Credentials.CA+e.Credentials.Own.Cert != "" }

// resolve returns every address of the endpoint, which for the published Service is every serving voter.
func (e Endpoint) resolve(ctx context.Context, cluster string) (access backup.Access, members []netip.AddrPort, err error) {
	hostPort, plain := strings.CutPrefix(strings.TrimPrefix(e.URL, "https://"), "http://")
	host, portText, _ := net.SplitHostPort(strings.TrimSuffix(hostPort, "/"))
	port, err := strconv.ParseUint(portText, 10, 16)
	switch {
	case err != nil || port == 0 || api.CheckJoinHost(host) != nil:
		return access, nil, fail.Invalid.Errorf("--endpoint is not HOST:PORT; write one member or Service, such as https://host-etcd.kube-system.svc:2379")
	case plain && e.HasCertificates():
		return access, nil, fail.Invalid.Errorf("an http:// endpoint uses no certificates; write https://, or leave out --cacert, --cert and --key")
	case !plain && e.Credentials.CA == "":
		return access, nil, fail.Invalid.Errorf("--endpoint needs --cacert to trust the server; give it, or write http:// for an etcd without TLS")
	case !plain:
		e.Credentials.Cluster = cluster
		if access.TLS, err = e.Credentials.EndpointTLS(host); err != nil {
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
