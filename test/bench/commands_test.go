//go:build heavy

package bench

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

var commandsOf = flag.String("commands-of", "", "the etcdpivot that BenchmarkCommands measures, if not this build")

// timedCommands are run in this order. Those that change the cluster come last.
var timedCommands = []struct {
	name, args string
	// mayLack allows exit code 1, with which "get" says that it has left out the encrypted Secrets.
	mayLack bool
}{
	{name: "status", args: "status --check"},
	{name: "history", args: "status --history"},
	{name: "wait", args: "wait --for condition=BackedUp"},
	{name: "doctor", args: "doctor"},
	{name: "certs", args: "certs status"},
	{name: "apply", args: "apply --config $CONFIG --dry-run"},
	{name: "list", args: "snapshot list"},
	{name: "save", args: "snapshot save --store $SCRATCH"},
	{name: "save-compressed", args: "snapshot save --store $SCRATCH --compress"},
	{name: "verify", args: "snapshot verify $SNAPSHOT"},
	{name: "verify-at", args: "snapshot verify --at latest"},
	{name: "convert", args: "snapshot convert --from $SNAPSHOT --etcd-version 3.6 --out $SCRATCH/stock.db"},
	{name: "keys", args: "snapshot keys --from $SNAPSHOT"},
	{name: "keys-at", args: "snapshot keys --at latest"},
	{name: "keys-at-namespace", args: "snapshot keys --at latest --namespace $NAMESPACE"},
	{name: "get-key", args: "snapshot get --from $SNAPSHOT $KEY"},
	{name: "get-namespace", args: "snapshot get --from $SNAPSHOT --namespace $NAMESPACE", mayLack: true},
	{name: "get-before-deletions", args: "snapshot get --revision $BEFORE --namespace $NAMESPACE", mayLack: true},
	{name: "get-among-deletions", args: "snapshot get --revision $AMONG --namespace $NAMESPACE", mayLack: true},
	{name: "get-all", args: "snapshot get --from $SNAPSHOT --prefix /registry/", mayLack: true},
	{name: "cordon", args: "cordon cp-3 --timeout 5m"},
	{name: "uncordon", args: "uncordon cp-3 --timeout 5m"},
	{name: "defrag", args: "defrag --timeout 10m"},
	{name: "restore-at", args: "restore --at latest --yes"},
	{name: "rejoin", args: "wait --for condition=NodesServing"},
	{name: "recover", args: "recover --lost cp-2,cp-3 --yes"},
}

// BenchmarkCommands runs each command whose cost can depend on the data, on an idle cluster of three nodes with an archive.
func BenchmarkCommands(b *testing.B) {
	meter, err := programs.Helper("meter")
	if err != nil {
		b.Fatal(err)
	}
	for _, shape := range []livedin.Shape{livedin.Small, livedin.Large, livedin.MillionKeys, livedin.HugeValues, livedin.OneNamespace} {
		b.Run(shape.Name, func(b *testing.B) {
			db, err := livedin.Open(shape)
			if err != nil {
				b.Fatal(err)
			}
			r := newRig(b, db.Options(sandbox.Options{NoKube: true, Binary: *commandsOf, Configure: onDemandOnly}))
			defer r.close()
			r.must(db.Start(r.ctx, r.Sandbox))
			c := &commandRig{rig: r, meter: meter}
			c.fillArchive(shape)
			for _, command := range timedCommands {
				b.Run(command.name, func(b *testing.B) { c.measure(b, command.args, command.mayLack) })
			}
		})
	}
}

type commandRig struct {
	*rig
	meter string
	// words fills in the variables of timedCommands.
	words *strings.Replacer
}

// fillArchive turns the archive on, makes as many changes as the shape has history, and then deletes some ConfigMaps one by one.
func (c *commandRig) fillArchive(shape livedin.Shape) {
	cfg := c.Config()
	cfg.Backup.Enabled, cfg.Backup.Continuous.Enabled, cfg.Backup.Store = new(true), true, c.Path("store")
	text, err := cfg.YAML()
	c.must(errors.Join(err, os.WriteFile(c.Path("archiving.yaml"), text, 0o600), os.MkdirAll(cfg.Backup.Store, 0o700)))
	c.must(c.Etcdpivot(c.ctx, "apply", "--config", c.Path("archiving.yaml")).Err())
	archiving{rig: c.rig}.archived(1)

	client := c.etcd()
	fifthOf := func(prefix string, count int) []*mvccpb.KeyValue {
		found, err := client.Get(c.ctx, prefix, clientv3.WithPrefix(), clientv3.WithLimit(int64(count/5)))
		c.must(err)
		return found.Kvs
	}
	configMaps := fifthOf(livedin.ConfigMaps, shape.ConfigMaps)
	before := c.rewrite(client, append(fifthOf(livedin.Pods, shape.Pods), configMaps...), shape.History)
	const deletions = 16
	for _, kv := range configMaps[:deletions] {
		_, err := client.Delete(c.ctx, string(kv.Key))
		c.must(err)
	}
	archiving{rig: c.rig}.archived(before + deletions)
	c.healthy()
	snapshots, err := filepath.Glob(c.Path("store", "*.db"))
	if c.must(err); len(snapshots) != 1 {
		c.b.Fatalf("the replays must start from the first snapshot, and the store has %q", snapshots)
	}
	key := string(configMaps[0].Key)
	c.words = strings.NewReplacer(
		"$CONFIG", c.Path("archiving.yaml"), "$SCRATCH", c.Path("scratch"), "$SNAPSHOT", snapshots[0],
		"$KEY", key, "$NAMESPACE", path.Base(path.Dir(key)),
		"$BEFORE", fmt.Sprint(before), "$AMONG", fmt.Sprint(before+deletions/2))
}

// rewrite puts the values again and again, in large transactions, and returns the last revision.
func (c *commandRig) rewrite(client *clientv3.Client, kvs []*mvccpb.KeyValue, changes int) (revision int64) {
	for made := 0; made < changes; {
		var puts []clientv3.Op
		for size := 0; len(puts) < min(100, len(kvs)) && size < 256<<10; made++ {
			kv := kvs[made%len(kvs)]
			puts, size = append(puts, clientv3.OpPut(string(kv.Key), string(kv.Value))), size+len(kv.Value)
		}
		reply, err := client.Txn(c.ctx).Then(puts...).Commit()
		c.must(err)
		revision = reply.Header.Revision
	}
	return revision
}

func (c *commandRig) measure(b *testing.B, args string, mayLack bool) {
	c.must(errors.Join(os.RemoveAll(c.Path("scratch")), os.Mkdir(c.Path("scratch"), 0o700)))
	if strings.HasPrefix(args, "recover") {
		c.must(errors.Join(c.Host("cp-2").Kill(), c.Host("cp-3").Kill()))
	}
	result := c.Client().Run(c.ctx, sandbox.Command{
		Args: append([]string{c.meter, cmp.Or(*commandsOf, binary)}, strings.Fields(c.words.Replace(args))...),
		Env:  []string{"ETCDPIVOT_ASSETS=" + c.Admin()},
	})
	var code, output int
	var wall, cpu, memory float64
	_, err := fmt.Sscan(result.Stdout, &code, &output, &wall, &cpu, &memory)
	if lacks := mayLack && code == 1 && output > 0; err != nil || code != 0 && !lacks {
		b.Fatalf("%q exited with %d: %v\n%s", args, code, err, result.Stderr)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(wall, "s")
	b.ReportMetric(cpu, "CPU-s")
	b.ReportMetric(memory, "peak-MiB")
	b.ReportMetric(float64(output)/1024, "output-KiB")
}
