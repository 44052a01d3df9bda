package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// certsReport is the result of "certs status".
type certsReport struct {
	Bundle []pki.Summary `json:"bundle"`
	Hosts  []hostCerts   `json:"hosts"`
}

type hostCerts struct {
	Name         string        `json:"name"`
	Certificates []pki.Summary `json:"certificates,omitempty"`
	Error        string        `json:"error,omitempty"`
}

func certsStatusCommand() *cobra.Command {
	var join joinFlag
	var local bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show when the certificates of this bundle and of every host end",
		Long: "Show when the certificates of this bundle and of every host end.\n" +
			"It exits 1 if one has expired or cannot be read, or if a host does not answer.",
		Example: `  etcdpivot certs status --assets prod/admin
  etcdpivot certs status --local -o json`,
		Args: cobra.NoArgs,
	}
	join.addTo(cmd)
	output := addOutputFlag(cmd, "text", "json")
	cmd.Flags().BoolVar(&local, "local", false, "show this bundle alone, and ask no host")
	cmd.MarkFlagsMutuallyExclusive("local", "join")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		b, err := bundle.Open(assets(cmd))
		if err != nil {
			return err
		}
		report := certsReport{Bundle: b.Certificates(), Hosts: []hostCerts{}}
		var unread, unasked error
		if b.HostName != "" {
			unread = report.addPublisher(cmd.Context(), b)
		}
		if !local {
			unasked = report.askHosts(cmd.Context(), b, join)
		}
		// An expired certificate is the likelier cause of hosts that do not answer.
		return cmp.Or(write(cmd.OutOrStdout(), output, report, certsText), report.err(), unread, unasked)
	}
	return cmd
}

func (r *certsReport) addPublisher(ctx context.Context, b *bundle.Bundle) error {
	cert, err := publisher.ReadCertificate(ctx, b.Config())
	if cert != nil {
		r.Bundle = append(r.Bundle, pki.Summarize(pki.KindPublisher, cert))
	}
	return err
}

func (r *certsReport) askHosts(ctx context.Context, b *bundle.Bundle, join []string) error {
	answers := map[string][]pki.Summary{}
	outcomes, err := visitHosts(ctx, b, join, func(ctx context.Context, name string, conn rpc.Conn) (err error) {
		answers[name], err = agentapi.Certificates.Call(ctx, conn, rpc.None{})
		return err
	})
	for _, o := range outcomes {
		host := hostCerts{Name: o.name, Certificates: answers[o.name]}
		if o.err != nil {
			host.Error = o.err.Error()
		}
		r.Hosts = append(r.Hosts, host)
	}
	return err
}

func (r certsReport) holders() []hostCerts {
	return append([]hostCerts{{Name: "(bundle)", Certificates: r.Bundle}}, r.Hosts...)
}

func (r certsReport) err() error {
	var errs []error
	for _, h := range r.holders() {
		if h.Error != "" {
			errs = append(errs, fmt.Errorf(`%s: %s; see "etcdpivot doctor"`, h.Name, h.Error))
		}
		for _, cert := range h.Certificates {
			if cert.Expired || cert.NotAfter.IsZero() {
				errs = append(errs, fmt.Errorf("%s: %s", h.Name, cert.Warning()))
			}
		}
	}
	return errors.Join(errs...)
}

func certsText(w io.Writer, r certsReport) {
	table := newTable(w)
	defer table.Flush()
	moment := func(t time.Time) string {
		if t.IsZero() {
			return "-"
		}
		return t.Format(time.RFC3339)
	}
	var warnings string
	fmt.Fprintln(table, "HOLDER\tCERTIFICATE\tKEY\tENDS\tRENEWS")
	for _, h := range r.holders() {
		for _, cert := range h.Certificates {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", h.Name, cert.Kind, cmp.Or(cert.Key, "-"), moment(cert.NotAfter), moment(cert.RenewsAt))
			if cert.Problem != "" {
				warnings += h.Name + ": " + cert.Warning() + "\n"
			}
		}
	}
	if warnings != "" {
		fmt.Fprint(table, "\n"+warnings)
	}
}
