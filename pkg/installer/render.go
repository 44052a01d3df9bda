package installer

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// RenderOptions say what to render, and where.
type RenderOptions struct {
	// Config may be built in Go or read with api.ReadFile. Fields that are left empty take their defaults,
	// and so do APIVersion and Kind. Render does not change it.
	Config *api.Cluster
	// Dir is the directory to write to.
	Dir string
	// Warn, if set, is told of each problem that does not stop the call.
	Warn func(message string)
}

// Rendered holds the paths that Render has written.
type Rendered struct {
	// Admin is the administrator's bundle. Keep it safe: it holds the root key.
	Admin string
	// Kubeadm is a fragment for kubeadm's ClusterConfiguration.
	Kubeadm string
	// Manifests are to be applied once the Kubernetes API is up.
	Manifests []string
	// Founder names the host that founds the cluster. It is empty if the directory's cluster has been founded already.
	Founder string

	out render.Out
}

// Host returns the bundle of a node, or of api.BootstrapName.
func (r Rendered) Host(name string) string { return string(r.out.Host(name)) }

// Render validates a config, and writes a bundle for the administrator and for each host. A rerun keeps the keys.
func Render(ctx context.Context, opts RenderOptions) (_ Rendered, err error) {
	defer func() { err = classify(ctx, err) }()
	if opts.Config == nil || opts.Dir == "" {
		return Rendered{}, fail.Invalid.Errorf("set both Config and Dir")
	}
	report, out := reporter{warn: opts.Warn}, render.Out(opts.Dir)
	file, err := validate(*opts.Config, report)
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return Rendered{}, err
	}
	rendered, err := cluster.Render(file, out, report)
	if err != nil {
		return Rendered{}, err
	}
	r := Rendered{Admin: string(out.Admin()), Kubeadm: out.Kubeadm(), Manifests: []string{out.RBAC()}, Founder: rendered.Founder, out: out}
	if rendered.Config.Backup.CronJob.Schedule != "" {
		r.Manifests = append(r.Manifests, out.CronJob(), out.CronJobSecret())
	}
	return r, nil
}

// validate reads the config back from its YAML, so that it passes exactly the checks that a file does.
func validate(cfg api.Cluster, report reporter) (*cluster.ConfigFile, error) {
	cfg.APIVersion, cfg.Kind = cmp.Or(cfg.APIVersion, api.APIVersion), cmp.Or(cfg.Kind, api.Kind)
	text, err := cfg.YAML()
	if err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	file, err := cluster.ReadConfig(bytes.NewReader(text), "", api.ForInstall, report)
	if problems, ok := errors.AsType[api.Problems](err); ok {
		// The caller has never seen that YAML, so its line numbers would mislead.
		for i := range problems {
			problems[i].Line = 0
		}
	}
	return file, err
}
