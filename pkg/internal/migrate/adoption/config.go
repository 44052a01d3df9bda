package adoption

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

// StockQuota is etcd's default.
const StockQuota = 2 * api.GiB

// Config derives the config that keeps the cluster's clients working, and comes nearest to its settings.
func (s *Stock) Config(name string) (*api.Cluster, error) {
	cfg := api.Cluster{APIVersion: api.APIVersion, Kind: api.Kind, Name: name, Runtime: api.RuntimeSystemd, Ports: portsOf(s.Members[0])}
	// Publishing takes a kubeconfig, which is the operator's to give.
	cfg.Publish.Enabled = new(false)
	for _, m := range s.Members {
		// A member whose flags cannot be seen is taken to be like this host's.
		program := s.Programs[m.Name]
		flags := program.Flags
		if !s.sees(m.Name) {
			flags = s.Programs[s.Local].Flags
			s.Warnings = append(s.Warnings, fmt.Sprintf(`%s is not set up on its command line, so its settings cannot be read from here. "etcdpivot install" checks its addresses and its data there.`, m.Name))
		}
		if program.Manifest != "" || strings.HasPrefix(flags.Get("cert-file"), "/etc/kubernetes/pki/etcd/") && program.Unit == "" {
			cfg.Runtime = api.RuntimeStaticPod
		}
		cfg.Nodes = append(cfg.Nodes, api.Node{Name: m.Name, Address: m.Address, Storage: volumeBeside(flags)})
		cfg.Storage.Quota = max(cfg.Storage.Quota, cmp.Or(m.Quota, StockQuota))
		if err := s.keepClients(&cfg, m); err != nil {
			return nil, fail.Unsafe.Errorf("%s: %w", m.Name, err)
		}
		carrySettings(&cfg, flags)
	}
	if volume := cfg.Nodes[0].Storage; !slices.ContainsFunc(cfg.Nodes, func(n api.Node) bool { return n.Storage != volume }) {
		cfg.Storage.Volume = volume
		for i := range cfg.Nodes {
			cfg.Nodes[i].Storage = api.Volume{}
		}
	}
	cfg.Default()
	avoidPortsInUse(&cfg)
	s.carryFlags(&cfg)
	s.carryPod(&cfg)
	if problems := cfg.Validate(); len(problems) > 0 {
		return nil, fail.Unsafe.Errorf("the cluster does not fit a config: %v", problems)
	}
	return &cfg, nil
}

// sees reports whether the member's flags are known. With TLS it cannot run without this one.
func (s *Stock) sees(member string) bool {
	return s.Programs[member].Flags.Get("listen-client-urls") != ""
}

// volumeBeside puts the data next to where it is, and so most likely on the same file system.
func volumeBeside(flags state.Flags) (v api.Volume) {
	if dir := flags.Get("data-dir"); filepath.IsAbs(dir) {
		v.DataDir = filepath.Join(filepath.Dir(filepath.Clean(dir)), "etcdpivot")
	}
	if dir := flags.Get("wal-dir"); filepath.IsAbs(dir) {
		v.WALDir = filepath.Join(filepath.Dir(filepath.Clean(dir)), "etcdpivot-wal")
	}
	return v
}

// ListenAddresses returns where a stock etcd listens for clients.
func ListenAddresses(flags state.Flags) (addresses []netip.AddrPort, err error) {
	for _, url := range slices.Concat(flags.List("listen-client-urls"), flags.List("listen-client-http-urls")) {
		at, err := members.AddressOf(url)
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, at)
	}
	return addresses, nil
}

// keepClients adds the addresses and certificate names of the member that it would not have under etcdpivot anyway.
func (s *Stock) keepClients(cfg *api.Cluster, m members.Member) error {
	addresses, err := ListenAddresses(s.Programs[m.Name].Flags)
	if !s.sees(m.Name) {
		addresses = append(addresses, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), cfg.Ports.Client))
	}
	for _, url := range m.ClientURLs {
		at, _ := members.AddressOf(url)
		addresses = append(addresses, at)
	}
	extra := &cfg.ClientPort
	for _, at := range addresses {
		if at != netip.AddrPortFrom(m.Address, cfg.Ports.Client) && !slices.Contains(extra.ExtraAddresses, at) {
			extra.ExtraAddresses = append(extra.ExtraAddresses, at)
		}
	}
	names := slices.Clone(m.Certificate.DNSNames)
	for _, ip := range m.Certificate.IPAddresses {
		names = append(names, ip.String())
	}
	given := []string{strings.ToLower(m.Name), m.Address.String(), "localhost", "127.0.0.1", "::1"}
	for _, name := range names {
		if name = strings.ToLower(name); !slices.Contains(given, name) && !slices.Contains(extra.ExtraNames, name) {
			extra.ExtraNames = append(extra.ExtraNames, name)
		}
	}
	return err
}

func carrySettings(cfg *api.Cluster, flags state.Flags) {
	election, _ := strconv.Atoi(flags.Get("election-timeout"))
	if 2*time.Duration(election)*time.Millisecond > timing.Of(api.TimingStandard).Election+timing.Of(api.TimingSlow).Election {
		cfg.Etcd.Timing = api.TimingSlow
	}
	// etcd reads a bare number as revisions in the one mode, and as hours in the other.
	compaction, retention := &cfg.Maintenance.Compaction, flags.Get("auto-compaction-retention")
	number, _ := strconv.ParseUint(retention, 10, 32)
	period, _ := time.ParseDuration(retention)
	if flags.Get("auto-compaction-mode") == "revision" && number > 0 {
		compaction.Mode, compaction.Revisions = api.CompactionRevision, uint32(number)
	} else if period = cmp.Or(period, time.Duration(number)*time.Hour); period > 0 {
		compaction.Mode, compaction.Retention = api.CompactionPeriodic, api.Duration(period)
	}
	for _, text := range flags.List("listen-metrics-urls") {
		if u, err := url.Parse(text); err == nil && u.Scheme == "http" {
			at, _ := netip.ParseAddrPort(u.Host)
			cfg.Ports.Metrics = cmp.Or(at.Port(), cfg.Ports.Metrics)
			cfg.Metrics.Expose = cfg.Metrics.Expose || at.IsValid() && !at.Addr().IsLoopback()
		}
	}
}

// avoidPortsInUse moves the ports that stock etcd does not have out of the way of those that it has.
func avoidPortsInUse(cfg *api.Cluster) {
	used := []uint16{cfg.Ports.Client, cfg.Ports.Peer}
	for _, at := range cfg.ClientPort.ExtraAddresses {
		used = append(used, at.Port())
	}
	for _, port := range []*uint16{&cfg.Ports.Metrics, &cfg.Ports.Agent, &cfg.Ports.Gateway} {
		for slices.Contains(used, *port) {
			*port++
		}
		used = append(used, *port)
	}
}
