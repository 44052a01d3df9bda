package cluster

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	etcdversion "go.etcd.io/etcd/api/v3/version"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/doctor"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// Doctor checks this host before an install, or every host of a running cluster.
// A dataDir or kubeconfig that is not empty overrides the config's.
func Doctor(ctx context.Context, t admin.Target, dataDir, kubeconfig string) ([]api.Finding, error) {
	b, err := t.OpenBundle(ctx)
	if err != nil {
		return nil, err
	}
	local := doctor.Host{Bundle: b, Dir: admin.DataDirOf(b, dataDir), Join: t.Join, Kubeconfig: cmp.Or(kubeconfig, b.Config().Publish.Kubeconfig)}
	c, err := t.ConnectWith(b)
	if err != nil {
		return doctor.Unusable(local, err), nil
	}
	defer c.Close()
	local.Client = c.Agents.Client
	status, statusErr := c.Status(ctx)
	return doctor.Examine(ctx, local, status, statusErr), nil
}

type supportFile struct {
	name string
	data []byte
}

// supportFileOf holds the error in place of a value that could not be read, because an archive is wanted most when the cluster is down.
func supportFileOf[T any](name string, value T, err error) supportFile {
	data, encodeErr := json.MarshalIndent(value, "", "  ")
	if err = errors.Join(err, encodeErr); err != nil {
		return supportFile{name + ".error.txt", []byte(err.Error() + "\n")}
	}
	return supportFile{name + ".json", append(data, '\n')}
}

// WriteSupportArchive writes what someone needs to help with a problem. It copies no file and reads no key of etcd's,
// so neither a credential nor a stored value can get in.
func WriteSupportArchive(ctx context.Context, t admin.Target, findings []api.Finding, path string) error {
	files := []supportFile{
		supportFileOf("doctor", findings, nil),
		{"versions.txt", fmt.Appendf(nil, "etcdpivot %s\netcd %s\n%s %s/%s\n", version.Version, etcdversion.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)},
	}
	if c, err := admin.Connect(ctx, t); err != nil {
		files = append(files, supportFileOf("status", api.Status{}, err))
	} else {
		defer c.Close()
		status, statusErr := c.Status(ctx)
		history, historyErr := c.History(ctx)
		config, configErr := c.Config(ctx)
		files = append(files, supportFileOf("status", status, statusErr), supportFileOf("history", history, historyErr),
			supportFileOf("config", config, configErr), supportFileOf("bundle-config", c.Bundle.Config(), nil))
	}
	return atomicfile.Stream(path, atomicfile.Public, func(w io.Writer) error {
		compressed := gzip.NewWriter(w)
		archive := tar.NewWriter(compressed)
		for _, f := range files {
			err := archive.WriteHeader(&tar.Header{Name: "etcdpivot-support/" + f.name, Mode: 0o644, Size: int64(len(f.data)), ModTime: time.Now()})
			if err == nil {
				_, err = archive.Write(f.data)
			}
			if err != nil {
				return err
			}
		}
		return errors.Join(archive.Close(), compressed.Close())
	})
}
