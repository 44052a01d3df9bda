package version

import "fmt"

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
