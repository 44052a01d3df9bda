package version

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
)

// Minor is a minor version of etcd, such as 3.6. The zero value means that none is known.
type Minor struct{ Major, Minor int }

var minorPattern = regexp.MustCompile(`^v?([1-9]\d{0,3})\.(\d{1,4})(\.\d+([-+][0-9A-Za-z.+-]+)?)?$`)

// ParseMinor reads 3.6, v3.6, 3.6.5 or an image's tag such as 3.6.5-0. The caller decides which versions it supports.
func ParseMinor(text string) (Minor, error) {
	match := minorPattern.FindStringSubmatch(text)
	if match == nil {
		return Minor{}, fmt.Errorf("%q is not a version of etcd; write one such as 3.6", text)
	}
	// The pattern admits only short numbers.
	major, _ := strconv.Atoi(match[1])
	minor, _ := strconv.Atoi(match[2])
	return Minor{major, minor}, nil
}

func (m Minor) String() string { return fmt.Sprintf("%d.%d", m.Major, m.Minor) }

// Compare returns -1 if m is older than other, 0 if they are the same, and 1 if it is newer.
func (m Minor) Compare(other Minor) int {
	return cmp.Or(cmp.Compare(m.Major, other.Major), cmp.Compare(m.Minor, other.Minor))
}

// MarshalText makes it a string in JSON.
func (m Minor) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText accepts what ParseMinor does.
func (m *Minor) UnmarshalText(text []byte) (err error) {
	*m, err = ParseMinor(string(text))
	return err
}

// Fits says why an etcd cannot run in a cluster that has agreed on a version, if one is known.
func Fits(etcd, agreed string) error {
	if agreed == "" {
		return nil
	}
	var major, minor, theirMajor, theirMinor int
	_, _ = fmt.Sscanf(etcd, "%d.%d", &major, &minor)
	_, _ = fmt.Sscanf(agreed, "%d.%d", &theirMajor, &theirMinor)
	switch {
	case major < theirMajor || major == theirMajor && minor < theirMinor:
		return fmt.Errorf("its etcd %s is older than the cluster's %s, whose data it cannot open", etcd, agreed)
	case major > theirMajor || minor > theirMinor+1:
		return fmt.Errorf("its etcd %s skips a minor version after the cluster's %s", etcd, agreed)
	}
	return nil
}
