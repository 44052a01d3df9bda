package version

import "testing"

func TestEtcdFitsTheClustersMinorVersionOrTheNext(t *testing.T) {
	for etcd, fits := range map[string]bool{"3.6.9": false, "3.7.0": true, "3.8.1": true, "3.9.0": false, "3.10.0": false, "4.0.0": false} {
		if err := Fits(etcd, "3.7"); (err == nil) != fits {
			t.Errorf("etcd %s in a cluster of 3.7: %v", etcd, err)
		}
	}
}
