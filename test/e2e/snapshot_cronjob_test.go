package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

// createRendered has kube-apiserver create a rendered manifest, and returns the object as it was stored.
func createRendered[T any](c *cluster, group, resource, file string) (stored T) {
	c.t.Helper()
	manifest, err := os.ReadFile(filepath.Join(c.Admin(), "..", "manifests", file))
	c.must(err)
	client, collection := c.published().core.RESTClient(), group+"/namespaces/kube-system/"+resource
	reply, err := client.Post().AbsPath(collection).Param("fieldValidation", "Strict").
		SetHeader("Content-Type", "application/yaml").SetHeader("Accept", "application/json").Body(manifest).DoRaw(c.ctx)
	if err != nil {
		c.t.Fatalf("%s was refused: %v: %s", file, err, reply)
	}
	c.must(yaml.Unmarshal(reply, &stored))
	c.must(client.Delete().AbsPath(collection, hostEtcd+"-backup").Do(c.ctx).Error())
	return stored
}

// runCronJob does the kubelet's and the cluster DNS's part: it runs the job's container in a
// root that holds only the binary, the mounted Secret, and the Service's addresses.
func (c *cluster) runCronJob(job api.CronJob, root string, env []string) {
	c.t.Helper()
	c.run("render", "--out", filepath.Dir(c.Admin()), "--config", c.edited(func(cfg *api.Cluster) { cfg.Backup.CronJob = job }))
	secret := createRendered[corev1.Secret](c, "/api/v1", "secrets", "backup-secret.yaml")
	pod := createRendered[batchv1.CronJob](c, "/apis/batch/v1", "cronjobs", "backup-cronjob.yaml").Spec.JobTemplate.Spec.Template.Spec
	place := func(path string, content []byte) {
		c.must(os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o700))
		c.must(os.WriteFile(filepath.Join(root, path), content, 0o700))
	}
	program, err := os.ReadFile(binary)
	c.must(err)
	place("/etcdpivot", program)

	container := pod.Containers[0]
	equal(c.t, "the first mount", []string{container.VolumeMounts[0].Name, pod.Volumes[0].Secret.SecretName}, []string{pod.Volumes[0].Name, secret.Name})
	for name, content := range secret.Data {
		place(filepath.Join(container.VolumeMounts[0].MountPath, name), content)
	}
	endpoints, err := c.published().endpoints.Get(c.ctx, hostEtcd, metav1.GetOptions{})
	c.must(err)
	var hosts []byte
	for _, address := range endpoints.Subsets[0].Addresses {
		hosts = fmt.Appendf(hosts, "%s %s.%s.svc\n", address.IP, endpoints.Name, endpoints.Namespace)
	}
	place("/etc/hosts", hosts)

	result := c.Client().Run(c.ctx, sandbox.Command{Args: append([]string{"chroot", root, "/etcdpivot"}, container.Args...), Env: env})
	c.expect(result, 0, "Saved")
	if strings.Contains(result.Stdout, fmt.Sprintf("from %s)", c.leader().Address())) {
		c.t.Errorf("the job burdened the leader: %s", result.Stdout)
	}
}

func TestTheCronJobIsAcceptedAndTakesABackup(t *testing.T) {
	if *raceBinary {
		t.Skip("with the race detector the binary is not static, and cannot run alone in a root")
	}
	recipient, identity := newAgeKey(t)
	c := start(t, sandbox.Options{Configure: with(foundOnNode, withoutSchedule, func(cfg *api.Cluster) {
		cfg.Backup.Compress, cfg.Backup.Recipients = true, []string{recipient}
	})})
	c.healthy()
	root := c.Path("pod")

	toVolume := api.CronJob{
		Schedule: "CRON_TZ=Europe/Paris 0 3 * * *", Keep: 1, Volume: api.BackupVolume{PersistentVolumeClaim: "backups"},
		NodeSelector: []string{"example.test/backups=true"}, Tolerations: []api.Toleration{{Key: "dedicated", Value: "backups", Effect: "NoSchedule"}},
	}
	c.runCronJob(toVolume, root, nil)
	toVolume.Volume = api.BackupVolume{HostPath: "/mnt/backups"}
	c.runCronJob(toVolume, root, nil)
	store := filepath.Join(root, "backups")
	kept := printed[[]snapshotReport](c, c.Etcdpivot(c.ctx, "snapshot", "list", "--store", store, "-o", "json"))
	if len(kept) != 1 || !kept[0].Compressed || !kept[0].Encrypted {
		t.Errorf("the volume holds %+v, want one snapshot, compressed and encrypted", kept)
	}
	c.expect(c.Etcdpivot(c.ctx, "snapshot", "verify", "--store", store, "--identity", identity), 0, "is intact")

	server := s3server.StartOn(t, c.Nodes()[0])
	c.runCronJob(api.CronJob{Schedule: "@daily", Store: server.URL("etcd"), CredentialsSecret: "s3"}, root, server.Env())
	verify := []string{binary, "snapshot", "verify", "--store", server.URL("etcd"), "--identity", identity}
	c.expect(c.Client().Run(c.ctx, sandbox.Command{Args: verify, Env: append(c.Client().Env(), server.Env()...)}), 0, "is intact")
}
