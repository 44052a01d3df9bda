package api_test

import (
	"encoding"
	"net/netip"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

type scalar[T any] interface {
	*T
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func checkScalar[T comparable, P scalar[T]](t *testing.T, good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		var got T
		if err := P(&got).UnmarshalText([]byte(text)); err != nil || got != want {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range bad {
		var got T
		if P(&got).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func TestSize(t *testing.T) {
	checkScalar(t, map[string]api.Size{"8Gi": 8 << 30, "1.5Gi": 3 << 29, "2G": 2e9, "1048576": 1 << 20, "0": 0, "1Ei": 1 << 60},
		"", "-1Gi", "8GB", "8 Gi", "8gi", "1,5Gi", "1e999999999")
	for _, quota := range []string{"0", "2Pi", "9Ei"} {
		_, err := api.Read(strings.NewReader("storage: {quota: "+quota+"}"), "cluster.yaml", api.ForRunning)
		if err == nil || !strings.Contains(err.Error(), "storage.quota: \""+quota+"\" is not a size") {
			t.Errorf("a quota of %s: %v", quota, err)
		}
	}
}

func TestNetwork(t *testing.T) {
	network := func(s string) api.Network { return api.Network{Prefix: netip.MustParsePrefix(s)} }
	checkScalar(t, map[string]api.Network{
		"10.0.0.7/24": network("10.0.0.0/24"), "10.0.0.7": network("10.0.0.7/32"), "FD00::7": network("fd00::7/128"),
		"::ffff:10.0.0.7": network("10.0.0.7/32"), "::ffff:10.0.0.0/120": network("10.0.0.0/24"),
	}, "", "10.0.0.0/33", "10.0.0/24", "010.0.0.0/8", "10.0.0.1-10.0.0.9")
}

func TestID(t *testing.T) {
	checkScalar(t, map[string]api.ID{"": 0, "5F0c": 0x5f0c, "ffffffffffffffff": 1<<64 - 1}, "xyz", "-1", "10000000000000000")
}

func TestURLBracketsIPv6(t *testing.T) {
	for addr, want := range map[string]string{"10.0.0.1": "https://10.0.0.1:2379", "fd00::1": "https://[fd00::1]:2379"} {
		if got := api.URL(netip.MustParseAddr(addr), 2379); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// fuzzScalar checks that whatever is read is written in a form that reads the same.
func fuzzScalar[T comparable, P scalar[T]](f *testing.F, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var first, second T
		if P(&first).UnmarshalText([]byte(text)) != nil {
			return
		}
		written, err := P(&first).MarshalText()
		if err == nil {
			err = P(&second).UnmarshalText(written)
		}
		if err != nil || first != second {
			t.Errorf("%q is written as %q, which reads as %v, %v", text, written, second, err)
		}
	})
}

func FuzzSize(f *testing.F) { fuzzScalar[api.Size](f, "8Gi", "1.5G", "1000", "1m", "1Pi") }
func FuzzID(f *testing.F)   { fuzzScalar[api.ID](f, "", "0", "5f0c1d22") }

func FuzzNetwork(f *testing.F) {
	fuzzScalar[api.Network](f, "10.0.0.1/24", "fe80::1%eth0", "::ffff:10.0.0.0/104", "::ffff:0:0/95")
}

func FuzzDuration(f *testing.F) { fuzzScalar[api.Duration](f, "90s", "1.5h", "365d", "65535d") }
