package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// hostTimeout is how long one host may take over its certificates.
const hostTimeout = 30 * time.Second

func certsCommand() *cobra.Command {
	return parent("certs", "Show, issue and rotate certificates", certsStatusCommand(), certsIssueCommand(), certsRotateCommand())
}

// checkAdminBundle speaks up for the one bundle that no agent watches.
func checkAdminBundle(stderr io.Writer, b *bundle.Bundle) error {
	if b.HostName != "" {
		return nil
	}
	certs := b.AdminCertificates()
	for _, cert := range certs {
		if cert.Expired {
			return fail.Invalid.Errorf("%s", cert.Warning())
		}
	}
	warnOfEnds(stderr, certs)
	return nil
}

func warnOfEnds(stderr io.Writer, certs []pki.Summary) {
	for _, cert := range certs {
		if cert.Problem != "" && !cert.NotAfter.IsZero() {
			fmt.Fprintln(stderr, "Warning: "+cert.Warning())
		}
	}
}

// hostOutcome is how a visit to one host went.
type hostOutcome struct {
	name string
	err  error
}

// visitHosts calls visit for one host after another, and goes on past those that fail.
func visitHosts(ctx context.Context, b *bundle.Bundle, join []string, visit func(context.Context, string, rpc.Conn) error) ([]hostOutcome, error) {
	cluster, err := remote.New(b, join)
	if err != nil {
		return nil, err
	}
	defer cluster.Client.Close()
	o, err := cluster.Observe(ctx)
	if err != nil {
		return nil, err
	}
	if !o.State.Cluster.Known() {
		// Until the cluster is founded, only the config names its hosts.
		o.State = o.State.WithConfig(o.State.Config)
	}
	var outcomes []hostOutcome
	for _, name := range o.State.Expected() {
		err := errors.New("its agent does not answer")
		if h := o.Host(name); h.Report != nil {
			ctx, cancel := context.WithTimeout(ctx, hostTimeout)
			err = agentapi.Plain(visit(ctx, name, cluster.Client.To(name, h.Address)))
			cancel()
		}
		outcomes = append(outcomes, hostOutcome{name, err})
	}
	return outcomes, nil
}
