package api_test

import (
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func TestValuesThatCouldFailLaterAreWarnedOf(t *testing.T) {
	for config, want := range map[string]string{
		"storage: {quota: 256Gi}":                                           "",
		"storage: {quota: 100Ti}":                                           "storage.quota",
		"rolloutTimeout: 1m":                                                "",
		"rolloutTimeout: 5s":                                                "rolloutTimeout",
		"backup: {store: /etc/kubernetes/manifests}":                        "backup.store lies in paths.manifests",
		"backup: {store: 'file:///etc/etcdpivot/backups'}":                  "backup.store lies in paths.assets",
		"storage: {dataDir: /etc/kubernetes/manifests/data}":                "storage.dataDir lies in paths.manifests",
		"paths: {assets: /etc/kubernetes/manifests/a}":                      "paths.assets lies in paths.manifests",
		"paths: {manifests: /etc/etcdpivot/manifests}":                      "paths.manifests lies in paths.assets",
		"publish: {kubeconfig: /etc/kubernetes/admin.conf}":                 "",
		"publish: {kubeconfig: /etc/etcdpivot/private/a.conf}":              "",
		"publish: {kubeconfig: /etc/kubernetes/manifests/a}":                "publish.kubeconfig lies in paths.manifests",
		"publish: {kubeconfig: /usr/local/admin.conf}":                      "publish.kubeconfig has the pod mount /usr/local",
		"backup: {store: /usr/local/backups}":                               "",
		"runtime: Systemd\nbackup: {store: /usr/local}\nrolloutTimeout: 5s": "",
	} {
		got := strings.Join(mustRead(t, minimal+config).Warnings(), "\n")
		if !strings.HasPrefix(got, want) || strings.Contains(got, "\n") || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", config, got, want)
		}
	}
}

func TestAQuotaThatCannotBeMappedIsRefused(t *testing.T) {
	_, err := api.Read(strings.NewReader(minimal+"storage: {quota: 120Ti}"), "c.yaml", api.ForInstall)
	if err == nil || !strings.Contains(err.Error(), "storage.quota") {
		t.Errorf("got %v", err)
	}
}
