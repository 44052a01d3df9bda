package api

import (
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Size is a number of bytes, written as a Kubernetes quantity such as 8Gi.
type Size int64

// The binary units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
)

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) {
	return []byte(resource.NewQuantity(int64(s), resource.BinarySI).String()), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	// Parsing a quantity with a huge exponent takes minutes.
	if len(text) > 24 || exponent.Match(text) {
		return badSize(string(text))
	}
	q, err := resource.ParseQuantity(string(text))
	if err != nil || q.Sign() < 0 || q.CmpInt64(math.MaxInt64) > 0 {
		return badSize(string(text))
	}
	*s = Size(q.Value())
	return nil
}

var exponent = regexp.MustCompile(`[eE][-+0-9]`)

func badSize(text string) error {
	return fmt.Errorf("%q is not a size; write one such as 8Gi or 512Mi", text)
}

// String rounds the size for display.
func (s Size) String() string {
	switch {
	case s >= GiB:
		return fmt.Sprintf("%.1f GiB", float64(s)/float64(GiB))
	case s >= MiB:
		return fmt.Sprintf("%.1f MiB", float64(s)/float64(MiB))
	}
	return fmt.Sprintf("%d KiB", (s+KiB-1)/KiB)
}

// Duration is a span of time, written as Go does, or as whole days such as 365d.
type Duration time.Duration

const day = Duration(24 * time.Hour)

func (d Duration) String() string {
	for i, unit := range []Duration{day, Duration(time.Hour), Duration(time.Minute)} {
		if d > 0 && d%unit == 0 {
			return fmt.Sprintf("%d%c", d/unit, "dhm"[i])
		}
	}
	return time.Duration(d).String()
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if number, inDays := strings.CutSuffix(string(text), "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		parsed = time.Duration(days) * time.Duration(day)
	}
	if err != nil || parsed < time.Second {
		return fmt.Errorf("%q is not a duration of a second or more; write one such as 90s, 30m or 365d", text)
	}
	*d = Duration(parsed)
	return nil
}

// Network is a CIDR. A bare address means a network of that one address.
type Network struct{ netip.Prefix }

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Network) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	if addr, notAddr := netip.ParseAddr(string(text)); notAddr == nil {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	if err != nil {
		return fmt.Errorf("%q is not a network; write a CIDR such as 10.0.0.0/24", text)
	}
	n.Prefix = prefix.Masked()
	// Addresses are kept unmapped, so a network in ::ffff: form would contain none of them.
	if n.Addr().Is4In6() {
		n.Prefix = netip.PrefixFrom(n.Addr().Unmap(), n.Bits()-96)
	}
	return nil
}

// ID is an etcd cluster or member ID, written in hex as etcdctl does.
type ID uint64

func (id ID) String() string { return strconv.FormatUint(uint64(id), 16) }

// MarshalText implements encoding.TextMarshaler. An unknown ID is empty.
func (id ID) MarshalText() ([]byte, error) {
	if id == 0 {
		return []byte{}, nil
	}
	return []byte(id.String()), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*id = 0
		return nil
	}
	n, err := strconv.ParseUint(string(text), 16, 64)
	if err != nil {
		return fmt.Errorf("%q is not an ID; write it in hex, as status prints it", text)
	}
	*id = ID(n)
	return nil
}

// URL is the one place that turns an address into a URL, so IPv6 is bracketed everywhere.
func URL(addr netip.Addr, port uint16) string {
	return "https://" + netip.AddrPortFrom(addr, port).String()
}
