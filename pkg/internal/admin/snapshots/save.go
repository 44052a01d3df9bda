package snapshots

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// SaveOptions say where and how a snapshot is stored. With a bundle, what is left unset comes from the config.
type SaveOptions struct {
	Store string
	// Keep is how many of the cluster's snapshots are left in the store. 0 prunes nothing.
	Keep int
	// Job means that the command runs on a schedule. Keep then counts only such snapshots, and the newest of KeepDaily days and KeepWeekly weeks stay too.
	Job                   bool
	KeepDaily, KeepWeekly int
	Compress              *bool
	// Recipients are age public keys.
	Recipients []string
}

// Saved is a snapshot that has been stored and read back.
type Saved struct {
	backup.Saved
	// Member is the address of the member that it was taken from.
	Member netip.Addr `json:"member"`
}

// Save takes a snapshot from a follower.
func Save(ctx context.Context, c *admin.Cluster, opts SaveOptions) (*Saved, error) {
	if err := c.Agents.OutlastElection(ctx); err != nil {
		return nil, err
	}
	// The running config decides, because the bundle's may lack recipients that were added since.
	o, err := c.Agents.Observe(ctx)
	if err != nil {
		return nil, err
	}
	current, cfg := status.Of(o), o.State.Config
	cfg.Default()
	opts.Store, opts.Compress = cmp.Or(opts.Store, cfg.Backup.Store), cmp.Or(opts.Compress, &cfg.Backup.Compress)
	if opts.Recipients == nil {
		opts.Recipients = cfg.Backup.Recipients
	}
	var members []netip.AddrPort
	for _, m := range current.Members {
		if m.Role == api.RoleVoter {
			members = append(members, netip.AddrPortFrom(m.Address, cfg.Ports.Client))
		}
	}
	if len(members) == 0 {
		return nil, fmt.Errorf(`there is no member to take a snapshot from (%s); see "etcdpivot status"`, remote.Summary(current))
	}
	access := backup.Access{Cluster: o.State.Cluster.ID}
	if access.TLS, err = c.Bundle.Credentials().ClientTLS(pki.AnyHost); err != nil {
		return nil, err
	}
	member, err := access.Follower(ctx, members)
	if err != nil {
		return nil, fmt.Errorf(`%w; see "etcdpivot status", and check that the bundle's certificate is current`, err)
	}
	return save(ctx, c.Target, access, member, opts, backup.Options{Shelf: backup.Shelf{S3: cfg.Backup.S3, Origin: o.State.Origin()}, Neighbours: observedNeighbours(o, &cfg), Quota: cfg.Storage.Quota})
}

// SaveFrom takes a snapshot from a follower of any etcd, and stores it under that cluster name. It needs no bundle.
func SaveFrom(ctx context.Context, t admin.Target, endpoint Endpoint, cluster string, opts SaveOptions) (*Saved, error) {
	if opts.Store == "" {
		return nil, fail.Invalid.Errorf("with --endpoint no config names a store; give --store")
	}
	access, members, err := endpoint.resolve(ctx, cluster)
	if err != nil {
		return nil, err
	}
	member, err := access.Follower(ctx, members)
	if err != nil {
		return nil, fmt.Errorf("%w; check --endpoint, --cacert and --cert, and that the cluster has a quorum", err)
	}
	return save(ctx, t, access, member, opts, backup.Options{Shelf: backup.Shelf{Origin: state.Origin{Cluster: cluster}}})
}

// save stores the member's snapshot. The caller puts in settings what it knows of the cluster.
func save(ctx context.Context, t admin.Target, access backup.Access, member netip.AddrPort, opts SaveOptions, settings backup.Options) (*Saved, error) {
	neighbours, quota := LocalNeighbours(t)
	settings.Neighbours, settings.Quota = append(settings.Neighbours, neighbours...), cmp.Or(settings.Quota, quota)
	settings.Reason = catalog.Manual
	if opts.Job {
		settings.Reason = catalog.Job
	}
	settings.Policy = catalog.Policy{For: settings.Reason, Keep: opts.Keep, Daily: opts.KeepDaily, Weekly: opts.KeepWeekly}
	settings.Store, settings.Compress, settings.Recipients = opts.Store, opts.Compress != nil && *opts.Compress, opts.Recipients
	var finish func()
	settings.Progress, finish = t.Report.Transfer("Saving")
	info, err := backup.Save(ctx, access.From(member), settings)
	finish()
	if err != nil {
		return nil, err
	}
	for _, location := range info.MisdatedOthers {
		warnOfMisdated(t, location)
	}
	return &Saved{info, member.Addr()}, nil
}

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
