// Package sim runs the simulator in pkg/internal/sim, and shows that it can fail.
//
//	go test ./test/sim
//	go test ./test/sim -run Schedules -schedules 1000000 -mixed 200000 -tokens 200000 -damage 200000 -timeout 1h -v
//	go test ./test/sim -run Schedules -seed 4711 -v
package sim

import (
	"flag"
	"fmt"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

const root = "../.."

// firstMixedSeed is where the simulator's schedules begin with a stock cluster.
const firstMixedSeed = "1000000001"

// firstTokenSeed is where its machines begin to join by token.
const firstTokenSeed = "2000000001"

// firstDamageSeed is where data begins to change unnoticed, and networks to come up late.
const firstDamageSeed = "3000000001"

var (
	schedules       = flag.Int("schedules", 10_000, "run the seeds from 1 to this")
	mixedSchedules  = flag.Int("mixed", 5_000, "run this many seeds that begin with a stock cluster")
	tokenSchedules  = flag.Int("tokens", 5_000, "run this many seeds in which machines come and go")
	damageSchedules = flag.Int("damage", 5_000, "run this many seeds with damaged data, reinstalled founders and late networks")
	seed            = flag.Uint64("seed", 0, "run this seed alone; -v prints its transcript")
)

// build compiles the simulator, which this package may not import.
func build(t *testing.T, flags ...string) string {
	t.Helper()
	// go test reuses a result until a file or directory that the test has opened changes.
	if err := filepath.WalkDir(filepath.Join(root, "pkg"), func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
		t.Fatal(err)
	}
	program := filepath.Join(t.TempDir(), "sim")
	cmd := exec.CommandContext(t.Context(), "go", append(append([]string{"build", "-buildvcs=false", "-o", program}, flags...), "./pkg/internal/sim")...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building the simulator: %v\n%s", err, out)
	}
	return program
}

func TestSchedules(t *testing.T) {
	// A schedule that leaves no host with a record of the cluster is excused from converging, so most must not.
	simulate(t, "1", *schedules, 95,
		"Share", "Amend", "Publish", "AddLearner", "Join", "Promote", "Readdress", "MoveLeader", "Drain", "Remove",
		"Compact", "Disarm", "Defragment", "Restart", "Prepare", "Switch", "BackUp", "restores", "recoveries")
}

func TestMixedSchedules(t *testing.T) {
	if *seed != 0 {
		t.Skip("TestSchedules runs any one seed")
	}
	wanted := []string{
		"schedules that end adopted", "schedules that end ejected", "schedules that undo an adoption",
		"ejections cancelled", "trials failed", "members removed by hand",
	}
	for _, step := range []string{
		"read the cluster", "take the turn", "confirm the ejection", "write the journal", "check again",
		"hand leadership on", "stop the program", "move the data", "start the program", "end the trial",
		"take leadership", "clear the journal", "release the turn",
	} {
		wanted = append(wanted, "swaps killed before they "+step)
	}
	simulate(t, firstMixedSeed, *mixedSchedules, 99, wanted...)
}

func TestTokenSchedules(t *testing.T) {
	if *seed != 0 {
		t.Skip("TestSchedules runs any one seed")
	}
	simulate(t, firstTokenSeed, *tokenSchedules, 95, "joins as a node", "joins as the standby", "joins killed", "leaves", "cordons ready", "cordons killed", "reboots", "cordons restored")
}

func TestDamageSchedules(t *testing.T) {
	if *seed != 0 {
		t.Skip("TestSchedules runs any one seed")
	}
	simulate(t, firstDamageSeed, *damageSchedules, 95, "leaders damaged", "followers damaged", "damaged members removed", "disputes settled by hand",
		"founders reinstalled", "second clusters ended", "returns after a recovery", "bootstrap hosts erased", "BackUp", "restores")
}

// These schedules are too rare for the seeds that run by default. Each must still get into its situation, and converge.
func TestRareSchedules(t *testing.T) {
	program := build(t)
	for _, c := range []struct{ name, seed, situation string }{
		{"a node dies while the standby is cordoned", "2000020139", "cp-4 is cordoned, and is promoted only after that"},
		{"a forecast adds members after a damaged one was removed", "3000008427", "cp-2 leaves"},
		{"a damaged bootstrap host returns while no node serves", "3000009552", "etcd-bootstrap sets its data aside: the data differed"},
		{"the quorum is lost while a reinstalled founder knows no node", "3000023863", "lost: [etcd-bootstrap cp-1]"},
		{"two members are outvoted, and one of them dies", "3000113192", "remove etcd-bootstrap, whose data differs"},
		{"the quorum is lost while a removed member still has its damaged data", "3000100857", "record that the damaged member on cp-2 has been replaced"},
		{"two nodes die while a third is leaving", "2000190959", "cp-1 does not answer; cp-2 does not answer"},
		{"a reinstalled node joins a second cluster, and only hosts from tokens are left", "3000098523", "cp-1 sets its data aside: cluster e was founded empty"},
	} {
		out, err := exec.CommandContext(t.Context(), program, "-seed="+c.seed).CombinedOutput()
		if err != nil || !strings.Contains(string(out), c.situation) {
			t.Errorf("%s: seed %s should say %q and converge (%v):\n%s", c.name, c.seed, c.situation, err, out)
		}
	}
}

// simulate runs that many seeds. That percentage of them must converge, and each of the wanted things must happen in some.
func simulate(t *testing.T, first string, count, percent int, wanted ...string) {
	out, err := exec.CommandContext(t.Context(), build(t), "-first="+first, fmt.Sprint("-schedules=", count), fmt.Sprint("-seed=", *seed)).CombinedOutput()
	if err != nil {
		t.Fatalf("%v; -seed repeats it\n%s", err, out)
	}
	if t.Logf("\n%s", out); *seed != 0 {
		return
	}
	counts := map[string]int{}
	for line := range strings.Lines(string(out)) {
		number, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if counts[name], err = strconv.Atoi(number); err != nil {
			t.Fatalf("%q is no count: %v", line, err)
		}
	}
	if converged := counts["schedules converged"]; counts["schedules"] != count || converged < count*percent/100 {
		t.Errorf("%d of %d schedules ran, and %d of them to convergence; want all, and %d%%", counts["schedules"], count, converged, percent)
	}
	for _, name := range wanted {
		if counts[name] == 0 {
			t.Errorf("no schedule counts any %s", name)
		}
	}
}
