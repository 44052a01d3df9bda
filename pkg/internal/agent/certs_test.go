package agent_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent"
)

func TestAHostServesWithValidCertificatesThatItCannotReplace(t *testing.T) {
	// The limit only ends a test that hangs.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, out := onLoopback(t)
	b := open(t, out.Host("cp-1"))
	// Not even root can rename a file over a directory.
	unwritable := b.APIServerClientOriginal().Key
	must(t, errors.Join(os.Remove(unwritable), os.Mkdir(unwritable, 0o700)))
	a, err := agent.New(agent.Options{Bundle: b, Log: io.Discard})
	must(t, err)
	defer background(t, a.Run)()

	cluster, err := remote.New(open(t, out.Admin()), nil)
	must(t, err)
	defer cluster.Client.Close()
	_, err = cluster.Await(ctx, func(s api.Status) bool {
		return s.Is(api.ConditionAvailable) && strings.Contains(fmt.Sprint(s.Hosts), "its certificates cannot be renewed")
	}, func(string) {})
	must(t, err)
}
