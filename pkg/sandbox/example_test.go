package sandbox_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// A write survives the hand-over, and then the loss of a node.
func Example() {
	ctx := context.Background()
	s := must(sandbox.Start(ctx, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp}))
	defer s.Close()
	etcd := must(s.Etcd())
	defer etcd.Close()
	must(etcd.Put(ctx, "greeting", "hello"))

	check(s.Resume(ctx))
	status := must(s.Wait(ctx, api.StageComplete))
	check(s.Host("cp-2").Kill())
	must(s.WaitFor(ctx, func(s api.Status) bool { return s.Is(api.ConditionDegraded) && s.Is(api.ConditionAvailable) }))

	fmt.Println(len(status.Members), "members")
	fmt.Printf("%s\n", must(etcd.Get(ctx, "greeting")).Kvs[0].Value)
	// Output:
	// 3 members
	// hello
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// TestMain builds the etcdpivot that the example runs. Another project would have it on PATH.
func TestMain(m *testing.M) {
	binary := must(filepath.Abs("../../bin/test/example/etcdpivot"))
	build := exec.Command("go", "build", "-ldflags=-w", "-o", binary, "../../cmd/etcdpivot")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	check(build.Run())
	check(os.Setenv("ETCDPIVOT_BIN", binary))
	m.Run()
}
