package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

var writeFixture = flag.String("write-fixture", "", "store what this build writes as testdata/NAME.tar.gz; do it once for each new format")

// A fixture is all that one host keeps, made under /srv, which is private to the sandbox. Its keys guard nothing.
const fixtureConfig = `apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: fixture
bootstrap: {node: cp-1}
nodes: [{name: cp-1, address: 127.0.0.1}]
publish: {enabled: false}
storage: {dataDir: /srv/data}
backup: {store: /srv/backups}
`

const fixtureNode = `
export ETCDPIVOT_ASSETS=/srv/out/hosts/cp-1
etcdpivot node >&2 &
etcdpivot gateway >&2 &
etcdpivot wait --for condition=NodesServing
etcdpivot wait --for condition=BackedUp
`

func (c *cluster) inSrv(script string, env ...string) sandbox.Result {
	return c.Host("cp-1").Run(c.ctx, sandbox.Command{
		Args: []string{"bash", "-euxo", "pipefail", "-c", "mount -t tmpfs none /srv; cd /srv\n" + script},
		Env:  append(env, "PATH="+filepath.Dir(binary)+":"+filepath.Dir(etcdctl)+":"+os.Getenv("PATH")),
	})
}

func (c *cluster) storeFixture(file string) {
	c.must(c.inSrv(`etcdpivot render --config - --out out <<<"$CONFIG"`+fixtureNode+`
		pki=out/hosts/cp-1/pki
		etcdctl --endpoints https://127.0.0.1:2378 --cacert $pki/ca.crt --cert $pki/apiserver-client.crt --key $pki/apiserver-client.key put /fixture kept
		etcdpivot apply --assets out/admin --config - <<<"${CONFIG/backups/backups, keep: 9}"
		etcdpivot snapshot save
		age=$(sed -n 's/^# public key: //p' <<<"$IDENTITY" | head -1); echo "$IDENTITY" >identity.txt
		etcdpivot snapshot save --store packed --compress --recipient "$age"
		etcdpivot status -o json >status.json
		kill %1 %2; wait
		etcdpivot set-aside "$(sed -n 's/.*"clusterID": "\(.*\)".*/\1/p' status.json)"
		tar --sparse --owner=0 --group=0 -czf "$FILE" *`, "CONFIG="+fixtureConfig, "FILE="+file, "IDENTITY="+newIdentity(c.t)).Err())
}

func newIdentity(t *testing.T) string {
	key, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("# public key: %s\n%s", key.Recipient(), key)
}

func TestWhatEarlierReleasesStoredOpensWhole(t *testing.T) {
	t.Parallel()
	testdata, _ := filepath.Abs("testdata")
	held := sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap}
	if *writeFixture != "" {
		startAnother(t, held).storeFixture(filepath.Join(testdata, *writeFixture+".tar.gz"))
	}
	fixtures, _ := filepath.Glob(filepath.Join(testdata, "*.tar.gz"))
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, file := range fixtures {
		t.Run(filepath.Base(file), func(t *testing.T) {
			c := start(t, held)
			// The clock is put back to the fixture's day, so that its certificates never end.
			c.expect(c.inSrv(`tar --no-same-owner -xzf "$FILE"
				export ETCDPIVOT_CLOCK_SKEW=$(($(stat -c %Y status.json) - $(date +%s)))s`+fixtureNode+`
				etcdpivot status --assets out/admin --check -o json >now.json
				for field in clusterID id resourceVersion location; do
					diff <(grep "\"$field\"" status.json) <(grep "\"$field\"" now.json)
				done
				pki=$ETCDPIVOT_ASSETS/pki
				# etcdctl goes by the real clock.
				etcdctl --endpoints https://127.0.0.1:2378 --insecure-skip-tls-verify --cert $pki/apiserver-client.crt --key $pki/apiserver-client.key get /fixture | grep kept
				etcdpivot config get
				etcdpivot status --history
				(etcdpivot doctor || true) | grep 'most of it under'
				etcdpivot snapshot verify --store packed --identity identity.txt
				etcdpivot restore --yes --from "$(ls backups/*.db | tail -1)"
				etcdpivot snapshot verify "$(etcdpivot snapshot save --store again -o json | sed -n 's/.*"location": "\(.*\)".*/\1/p')"
				grep -q /fixture again/*.db
				kill %1 %2; wait`, "FILE="+file), 0, "keep: 9", "the install is complete", "/fixture (", "serves again")
		})
	}
}
