package catalog

import "testing"

// Whatever parses may be pruned, so it must be a name that Save could have given.
func FuzzParseName(f *testing.F) {
	for _, seed := range []string{"prod_20200101T000000.000000Z.v1.db", "a_b_20200101T000000.000001Z.v1.db.zst.age", "x_20200101T000000.000000Z.v2.new"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		info, ok := ParseName(name)
		if again, _ := NewSnapshot(info.Cluster, info.Taken, info.Compressed, info.Encrypted); ok && info.Format <= Format && shorten(info.Cluster) == info.Cluster && again.Name != name {
			t.Errorf("%q is taken for %q", name, again.Name)
		}
	})
}
