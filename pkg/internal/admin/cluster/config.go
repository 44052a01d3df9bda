package cluster

import (
	"bytes"
	"io"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
)

// ConfigFile is a valid config together with its text, which shows what the author left out.
type ConfigFile struct {
	config *api.Cluster
	text   []byte
}

// ReadConfig validates a config and reports its warnings. Messages call the source by name.
func ReadConfig(source io.Reader, name string, purpose api.Purpose, report admin.Reporter) (*ConfigFile, error) {
	var text bytes.Buffer
	cfg, err := api.Read(io.TeeReader(source, &text), name, purpose)
	if err != nil {
		return nil, err
	}
	for _, warning := range cfg.Warnings() {
		report.Warn(warning)
	}
	return &ConfigFile{cfg, text.Bytes()}, nil
}

// over returns the config with the images of the running one where the file leaves them out.
func (f *ConfigFile) over(running *api.Cluster) (*api.Cluster, error) {
	return api.ReadOver(bytes.NewReader(f.text), "", api.ForRunning, running)
}
