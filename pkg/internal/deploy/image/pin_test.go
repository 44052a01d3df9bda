package image

import (
	"slices"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func TestWhichContainerdHeedsAPin(t *testing.T) {
	for version, want := range map[string]bool{
		"1.5.30": false, "1.6.20~ds1": false, "v1.6.24": false, "v1.6.25": true, "1.7.9": false, "v1.7.10-k3s1": true, "v2.0.0": true,
	} {
		if got, err := heedsPins(version); got != want || err != nil {
			t.Errorf("%s: got %t, %v", version, got, err)
		}
	}
}

func TestOnlyImagesThatCannotBePulledNeedAPin(t *testing.T) {
	const old, next, pulled = "localhost/etcdpivot:1", "localhost/etcdpivot:2", "localhost:5000/etcdpivot:1"
	for _, tc := range []struct {
		cfg  api.Cluster
		host string
		want []string
	}{
		{api.Cluster{Image: old}, "cp-1", []string{old}},
		{api.Cluster{Image: next, GatewayImage: old}, "cp-1", []string{old, next}},
		{api.Cluster{Image: next, GatewayImage: old}, api.BootstrapName, []string{old}},
		{api.Cluster{Image: pulled}, "cp-1", nil},
		{api.Cluster{Runtime: api.RuntimeSystemd}, "cp-1", nil},
	} {
		tc.cfg.Default()
		if got := Local(&tc.cfg, tc.host); !slices.Equal(got, tc.want) {
			t.Errorf("%s with %s: got %q, want %q", tc.host, tc.cfg.Image, got, tc.want)
		}
	}
}
