package member

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/listen"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

const joinTimeout = 15 * time.Second

func urlOf(addr netip.Addr, port uint16) url.URL {
	u, _ := url.Parse(api.URL(addr, port))
	return *u
}

// FoundingIDs returns the IDs that a cluster founded with this token will have, so that they can be recorded beforehand.
func FoundingIDs(host process.Host, token string) (cluster, member api.ID, err error) {
	urls := types.URLsMap{host.Name: {urlOf(host.Address, host.Ports.Peer)}}
	c, err := membership.NewClusterFromURLsMap(zap.NewNop(), token, urls)
	if err != nil {
		return 0, 0, err
	}
	return api.ID(c.ID()), api.ID(c.MemberIDs()[0]), nil
}

func etcdConfig(host process.Host, launch process.Launch, log *zap.Logger) *embed.Config {
	cfg := etcdconfig.New(launch.Dir, launch.Settings, log)
	cfg.Name = host.Name
	if host.Policy.Migration != nil && *launch.Settings.Tuning.WithDefaults().CorruptionChecks.AtStart {
		etcdconfig.CheckAtStart(cfg)
	}
	cfg.AdvertisePeerUrls = []url.URL{urlOf(host.Address, host.Ports.Peer)}
	cfg.AdvertiseClientUrls = nil
	for i, at := range listen.ClientAddresses(host, launch.Settings) {
		if i == 0 || at.Addr().IsGlobalUnicast() {
			cfg.AdvertiseClientUrls = append(cfg.AdvertiseClientUrls, urlOf(at.Addr(), at.Port()))
		}
	}
	own := host.Credentials.Own
	cfg.PeerTLSInfo = transport.TLSInfo{CertFile: own.Cert, KeyFile: own.Key, TrustedCAFile: host.Credentials.RootsFile()}
	cfg.InitialCluster = cfg.InitialClusterFromName(host.Name)
	if launch.FoundingToken != "" {
		cfg.ClusterState, cfg.InitialClusterToken = embed.ClusterStateFlagNew, launch.FoundingToken
	}
	return cfg
}

func startEtcd(ctx context.Context, host process.Host, launch process.Launch, log *zap.Logger) (*embed.Etcd, error) {
	if err := launch.Dir.CheckTail(); err != nil {
		return nil, err
	}
	start := func() (*embed.Etcd, error) { return embed.StartEtcd(etcdConfig(host, launch, log)) }
	if launch.Sponsor.IsValid() {
		start = func() (*embed.Etcd, error) { return join(ctx, host, launch, log) }
	}
	etcd, err := start()
	if err != nil {
		return nil, err
	}
	if id := api.ID(etcd.Server.MemberID()); id != launch.Member {
		etcd.Close()
		return nil, fmt.Errorf("etcd came up as member %s, not as %s", id, launch.Member)
	}
	if err := launch.Dir.SyncEntries(); err != nil {
		etcd.Close()
		return nil, err
	}
	// The agent treats the reply as the end of the founding. Only an election proves that the membership is on disk.
	err = wake.Until(ctx, fastPoll, func() error {
		if launch.FoundingToken != "" && etcd.Server.Lead() == 0 {
			return errors.New("the founding member has not elected itself")
		}
		return nil
	})
	if err != nil {
		etcd.Close()
		return nil, err
	}
	return etcd, nil
}

var errLearnerRemoved = errors.New("the learner is no longer in the cluster")

// join retries while other learners are being added, because etcd refuses a member list that has changed.
func join(ctx context.Context, host process.Host, launch process.Launch, log *zap.Logger) (*embed.Etcd, error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		cfg := etcdConfig(host, launch, log)
		var etcd *embed.Etcd
		err := askSponsor(cfg, urlOf(launch.Sponsor, host.Ports.Peer), launch.Member)
		if err == nil {
			etcd, err = embed.StartEtcd(cfg)
		}
		if err == nil || errors.Is(err, errLearnerRemoved) || !wake.Sleep(ctx, pause) {
			return etcd, err
		}
	}
}

func askSponsor(cfg *embed.Config, sponsor url.URL, self api.ID) error {
	rt, err := rafthttp.NewRoundTripper(cfg.PeerTLSInfo, 2*time.Second)
	if err != nil {
		return err
	}
	cluster, err := etcdserver.GetClusterFromRemotePeers(etcdLogger(), []string{sponsor.String()}, rt)
	if err != nil {
		return err
	}
	if cluster.Member(types.ID(self)) == nil {
		return errLearnerRemoved
	}
	var entries []string
	for _, m := range cluster.Members() {
		// Only this member's name matters, and a dead member may still have the same name.
		name := "member:" + m.ID.String()
		if api.ID(m.ID) == self {
			name = cfg.Name
		}
		for _, u := range m.PeerURLs {
			entries = append(entries, name+"="+u)
		}
	}
	cfg.InitialCluster = strings.Join(entries, ",")
	return nil
}
