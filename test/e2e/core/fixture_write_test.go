package core

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

var (
	fixtureRelease = flag.String("write-fixture", "", "have -fixture-binary write testdata/`RELEASE`.tar.gz; do it once for each release")
	fixtureBinary  = flag.String("fixture-binary", "", "the released `binary`, in a file named etcdpivot")
)

// The certificates last as long as the root, because etcd and etcdctl go by the real clock.
const fixtureConfig = `apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: fixture
bootstrap: {node: cp-1}
replicas: 3
nodes: [{name: cp-1, address: 10.77.0.11}, {name: cp-2, address: 10.77.0.12}]
publish: {enabled: false}
certificates: {lifetime: 3650d}
storage: {dataDir: /srv/data/default}
backup: {store: /srv/backups}
`

const fixtureHistory = asConsumer + `
etcdpivot wait --for Complete
etcdpivot wait --for condition=BackedUp
etcdpivot certs issue --name writer --lifetime 3000d --out writer
etcdpivot certs issue --name contractor --lifetime 3000d --out revoked
etcdpivot certs issue --name limited --prefix /limited/ --read-only --lifetime 3000d --out limited
as writer put /limited/key "for the limited certificate"
as revoked get /limited/key
etcdpivot certs revoke contractor

archive() {
	etcdpivot apply --wait --config - <<<"${CONFIG/\/srv\/backups/\/srv\/$1, continuous: {enabled: true, interval: 1s\}$2}"
	until ls "$1"/*.archive/*.base; do sleep 0.2; done
	revision=$(as writer put "/archived/$1" "after the snapshot in $1" -w fields | sed -n 's/"Revision" : //p')
	until etcdpivot snapshot keys --store "$1" --identity identity.txt --revision "$revision"; do sleep 0.2; done
}
mkdir plain compressed encrypted
archive plain ""
archive compressed ", compress: true"
archive encrypted ", compress: true, recipients: [$RECIPIENT]"

etcdpivot certs rotate --root --prepare
etcdpivot status -o json >status.json
etcdpivot token list -o json >tokens.json
etcdpivot config get >config.yaml
`

func TestWriteFixture(t *testing.T) {
	if *fixtureRelease == "" {
		t.Skip("-write-fixture runs it")
	}
	file := fixture(t, *fixtureRelease)
	if _, err := os.Stat(file); err == nil {
		t.Fatalf("%s exists, and a release's fixture is never written again", file)
	}
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	recipient, identity := e2e.NewAgeKey(t)
	env := []string{
		"PATH=" + filepath.Dir(*fixtureBinary) + ":" + filepath.Dir(e2e.Etcdctl) + ":" + os.Getenv("PATH"),
		"CONFIG=" + fixtureConfig, "RECIPIENT=" + recipient, "IDENTITY=" + identity, "FILE=" + file,
	}
	run := func(host, script string) { c.Must(inSrv(c, host, script, env...).Err()) }

	run("cp-1", `mount -t tmpfs none /srv; cd /srv; cp "$IDENTITY" identity.txt; etcdpivot render --config - --out out <<<"$CONFIG"`)
	startInSrv(c, "cp-1", env...)
	startInSrv(c, "cp-2", env...)
	run("cp-1", "etcdpivot wait --for ScaleUp; etcdpivot token create --ttl 3000d --uses 2 --out token")
	run("cp-3", "etcdpivot join --token token --name cp-3 --out out/hosts/cp-3")
	startInSrv(c, "cp-3", env...)
	run("cp-1", "etcdpivot gateway --assets out/hosts/cp-1 >/dev/null 2>&1 &\n"+fixtureHistory+"kill %1")
	for _, h := range c.Nodes() {
		c.Stop(h)
	}
	run("cp-1", `tar --sparse --owner=0 --group=0 -czf "$FILE" *`)
}
