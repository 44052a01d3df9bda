package render

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

var (
	unitAssets   = regexp.MustCompile(`(?m)^ExecStart=.* (?:node|gateway) --assets (?:"((?:[^"\\]|\\.)*)"|(\S+))`)
	unitUnescape = strings.NewReplacer(`\\`, `\`, `\"`, `"`, "%%", "%", "$$", "$")
)

// AssetsOf returns the bundle that a rendered pod or unit runs, or "" if the file names none.
func AssetsOf(file string, content []byte) string {
	if filepath.Ext(file) == ".service" {
		if match := unitAssets.FindSubmatch(content); match != nil {
			return unitUnescape.Replace(string(match[1]) + string(match[2]))
		}
		return ""
	}
	var pod corev1.Pod
	if yaml.Unmarshal(content, &pod) != nil {
		return ""
	}
	for _, c := range pod.Spec.Containers {
		if i := slices.Index(c.Args, "--assets"); i >= 0 && i+1 < len(c.Args) {
			return strings.ReplaceAll(c.Args[i+1], "$$", "$")
		}
	}
	return ""
}

// Track returns a function that reports whether what render and adopt write has changed. The directory may hold much else, such as a home.
func (o Out) Track() (changed func() bool) {
	return atomicfile.Track(string(o.Admin()), filepath.Dir(string(o.Host(api.BootstrapName))), filepath.Dir(o.RBAC()), o.Kubeadm(), o.Config())
}
