package core

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

// A fixture is what a release's own binary left under /srv, which is private to the sandbox. Its keys guard nothing.
const unpackFixture = `mount -t tmpfs none /srv; cd /srv; tar --no-same-owner -xzf "$FILE"`

func fixture(t *testing.T, release string) string {
	file, err := filepath.Abs(filepath.Join("testdata", release+".tar.gz"))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// srvCommand runs a script in /srv. It finds the build under test, unless env has another PATH.
func srvCommand(script string, env ...string) sandbox.Command {
	path := "PATH=" + filepath.Dir(e2e.Binary) + ":" + filepath.Dir(e2e.Etcdctl) + ":" + os.Getenv("PATH")
	return sandbox.Command{
		Args: []string{"bash", "-euxo", "pipefail", "-c", "cd /srv\n" + script},
		Env:  append([]string{path, "ETCDPIVOT_ASSETS=/srv/out/admin"}, env...),
	}
}

func inSrv(c *e2e.Cluster, host, script string, env ...string) sandbox.Result {
	return c.Host(host).Run(c.Ctx, srvCommand(script, env...))
}

func startInSrv(c *e2e.Cluster, host string, env ...string) {
	c.T.Helper()
	node := srvCommand(`exec etcdpivot node --assets "/srv/out/hosts/$HOST" --data-dir "/srv/data/$HOST"`, append(env, "HOST="+host)...)
	node.Name = host
	_, err := c.Host(host).Spawn(node)
	c.Must(err)
}

// asConsumer is a shell function that runs etcdctl with the certificate in a directory.
const asConsumer = `as() { etcdctl --endpoints https://10.77.0.11:2379 --cacert "$1/ca.crt" --cert "$1/tls.crt" --key "$1/tls.key" "${@:2}"; }
`

func TestAHostOfTheFirstReleaseOpensWhole(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap})
	// The clock is put back to the fixture's day, so that its certificates never end.
	c.Expect(inSrv(c, "cp-1", unpackFixture+`
		export ETCDPIVOT_CLOCK_SKEW=$(($(stat -c %Y status.json) - $(date +%s)))s
		export ETCDPIVOT_ASSETS=/srv/out/hosts/cp-1
		etcdpivot node >&2 &
		etcdpivot gateway >&2 &
		etcdpivot wait --for condition=NodesServing
		etcdpivot wait --for condition=BackedUp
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
		kill %1 %2; wait`, "FILE="+fixture(t, "c80f057")), 0, "keep: 9", "the install is complete", "/fixture (", "serves again")
}

func TestAClusterOfTheSecondReleaseOpensWhole(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	script := func(host, text string) sandbox.Result { return inSrv(c, host, asConsumer+text) }
	c.Must(inSrv(c, "cp-1", unpackFixture, "FILE="+fixture(t, "b8659fa")).Err())

	// The backups need no cluster.
	for _, store := range []string{"plain", "compressed", "encrypted"} {
		c.Expect(script("cp-1", strings.ReplaceAll(`
			etcdpivot snapshot verify --store STORE --identity identity.txt
			etcdpivot snapshot get --store STORE --identity identity.txt --at latest -o raw /archived/STORE`, "STORE", store)), 0, "after the snapshot in "+store)
	}

	for _, h := range c.Nodes() {
		startInSrv(c, h.Name)
	}
	c.Expect(script("cp-1", `
		etcdpivot wait --for condition=NodesServing
		etcdpivot status --check -o json >now.json
		for field in clusterID id resourceVersion rootRotation; do
			diff <(grep "\"$field\"" status.json) <(grep "\"$field\"" now.json)
		done
		diff tokens.json <(etcdpivot token list -o json)
		diff config.yaml <(etcdpivot config get)
		etcdpivot status --history
		as limited get /limited/key`), 0, "cp-3 has joined", "for the limited certificate")
	c.Expect(script("cp-1", "as limited get /archived/plain"), 1, "permission denied")
	c.Expect(script("cp-1", "as revoked get /limited/key --command-timeout 1s"), 1)
	c.LogSays("cp-1", `the certificate of \"contractor\" has been revoked`)

	c.Expect(script(c.Machine(1).Name, "etcdpivot join --token token --name m-1 --out out/hosts/m-1"), 0, "waits as a learner")
	c.Expect(script("cp-1", `
		etcdpivot leave m-1 --timeout 1m
		etcdpivot certs rotate --root --yes
		etcdpivot certs rotate --root --finish
		etcdpivot restore --yes --store encrypted --identity identity.txt --at latest
		etcdpivot wait --for condition=NodesServing
		etcdpivot certs issue --name reader --out reader
		as reader get /archived/encrypted`), 0, "after the snapshot in encrypted")
}
