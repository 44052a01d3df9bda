package token

import (
	"encoding/base64"
	"encoding/json"

	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Format is how a token is written.
type Format string

// The formats.
const (
	Plain     Format = "token"
	CloudInit Format = "cloud-init"
	Ignition  Format = "ignition"
)

// maxUserData is the smallest limit among the large clouds, that of AWS.
const maxUserData = 16_000

// Wrap returns the token in that format. User data writes it to a file, and enables a unit that joins with it.
func Wrap(text string, format Format, cfg *api.Cluster) ([]byte, error) {
	if format == Plain {
		return []byte(text), nil
	}
	unit, err := render.JoinUnit(cfg)
	if err != nil {
		return nil, err
	}
	wrap := cloudInit
	if format == Ignition {
		wrap = ignition
	}
	data, err := wrap(text, string(unit))
	if len(data) > maxUserData {
		return nil, fail.Invalid.Errorf("the user data would have %d bytes, and clouds take %d; name fewer hosts under join, or deliver a token of --format token another way", len(data), maxUserData)
	}
	return data, err
}

func cloudInit(text, unit string) ([]byte, error) {
	type file struct {
		Path        string `json:"path"`
		Permissions string `json:"permissions"`
		Content     string `json:"content"`
	}
	data, err := yaml.Marshal(struct {
		Files    []file     `json:"write_files"`
		Commands [][]string `json:"runcmd"`
	}{
		[]file{{render.TokenPath, "0600", text}, {"/etc/systemd/system/" + render.JoinName, "0644", unit}},
		[][]string{{"systemctl", "enable", "--now", "--no-block", render.JoinName}},
	})
	return append([]byte("#cloud-config\n"), data...), err
}

func ignition(text, unit string) ([]byte, error) {
	type file struct {
		Path     string `json:"path"`
		Mode     int    `json:"mode"`
		Contents struct {
			Source string `json:"source"`
		} `json:"contents"`
	}
	type service struct {
		Name     string `json:"name"`
		Enabled  bool   `json:"enabled"`
		Contents string `json:"contents"`
	}
	var config struct {
		Ignition struct {
			Version string `json:"version"`
		} `json:"ignition"`
		Storage struct {
			Files [1]file `json:"files"`
		} `json:"storage"`
		Systemd struct {
			Units [1]service `json:"units"`
		} `json:"systemd"`
	}
	// Every release of Ignition 2 reads this version of the spec.
	config.Ignition.Version = "3.0.0"
	config.Storage.Files[0] = file{Path: render.TokenPath, Mode: 0o600}
	config.Storage.Files[0].Contents.Source = "data:;base64," + base64.StdEncoding.EncodeToString([]byte(text))
	config.Systemd.Units[0] = service{render.JoinName, true, unit}
	data, err := json.MarshalIndent(config, "", "  ")
	return append(data, '\n'), err
}
