package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"testing"
)

// Whatever parses may be pruned, so it must be a name that Save could have given.
func FuzzParseName(f *testing.F) {
	for _, seed := range []string{"prod_20200101T000000.000000Z.v1.db", "a_b_20200101T000000.000001Z.v1.db.zst.age", "x_20200101T000000.000000Z.v2.new"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if info, ok := parseName(name); ok && info.Format <= Format && shorten(info.Cluster) == info.Cluster && info.name() != name {
			t.Errorf("%q is taken for %q", name, info.name())
		}
	})
}

func FuzzUnpack(f *testing.F) {
	database := make([]byte, sector)
	binary.NativeEndian.PutUint32(database[boltMagicOffset:], boltMagic)
	sum := sha256.Sum256(database)
	for _, compress := range []bool{false, true} {
		var stored bytes.Buffer
		if err := pack(f.Context(), &stored, bytes.NewReader(append(database, sum[:]...)), compress, nil); err != nil {
			f.Fatal(err)
		}
		f.Add(stored.Bytes())
	}
	f.Fuzz(func(t *testing.T, stored []byte) {
		var out bytes.Buffer
		if _, err := unpack(t.Context(), &out, bytes.NewReader(stored), nil); err != nil {
			return
		}
		if end := out.Len() - sha256.Size; sha256.Sum256(out.Bytes()[:end]) != [sha256.Size]byte(out.Bytes()[end:]) {
			t.Error("a damaged snapshot was accepted")
		}
	})
}
