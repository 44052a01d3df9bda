package backups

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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

// createRendered has kube-apiserver create a rendered manifest, and returns the object as it was stored.
func createRendered[T any](c *e2e.Cluster, group, resource, file string) (stored T) {
	c.T.Helper()
	manifest, err := os.ReadFile(filepath.Join(c.Admin(), "..", "manifests", file))
	c.Must(err)
	client, collection := c.Published().Core.RESTClient(), group+"/namespaces/kube-system/"+resource
	reply, err := client.Post().AbsPath(collection).Param("fieldValidation", "Strict").
		SetHeader("Content-Type", "application/yaml").SetHeader("Accept", "application/json").Body(manifest).DoRaw(c.Ctx)
	if err != nil {
		c.T.Fatalf("%s was refused: %v: %s", file, err, reply)
	}
	c.Must(yaml.Unmarshal(reply, &stored))
	c.Must(client.Delete().AbsPath(collection, e2e.HostEtcd+"-backup").Do(c.Ctx).Error())
	return stored
}

// runCronJob does the kubelet's and the cluster DNS's part: it runs the job's container in a
// root that holds only the binary, the mounted Secret, and the Service's addresses.
func runCronJob(c *e2e.Cluster, job api.CronJob, root string, env []string) {
	c.T.Helper()
	c.Run("render", "--out", filepath.Dir(c.Admin()), "--config", c.Edited(func(cfg *api.Cluster) { cfg.Backup.CronJob = job }))
	secret := createRendered[corev1.Secret](c, "/api/v1", "secrets", "backup-secret.yaml")
	pod := createRendered[batchv1.CronJob](c, "/apis/batch/v1", "cronjobs", "backup-cronjob.yaml").Spec.JobTemplate.Spec.Template.Spec
	place := func(path string, content []byte) {
		c.Must(os.MkdirAll(filepath.Join(root, filepath.Dir(path)), 0o700))
		c.Must(os.WriteFile(filepath.Join(root, path), content, 0o700))
	}
	program, err := os.ReadFile(e2e.Binary)
	c.Must(err)
	place("/etcdpivot", program)

	container := pod.Containers[0]
	e2e.Equal(c.T, "the first mount", []string{container.VolumeMounts[0].Name, pod.Volumes[0].Secret.SecretName}, []string{pod.Volumes[0].Name, secret.Name})
	for name, content := range secret.Data {
		place(filepath.Join(container.VolumeMounts[0].MountPath, name), content)
	}
	endpoints, err := c.Published().Endpoints.Get(c.Ctx, e2e.HostEtcd, metav1.GetOptions{})
	c.Must(err)
	var hosts []byte
	for _, address := range endpoints.Subsets[0].Addresses {
		hosts = fmt.Appendf(hosts, "%s %s.%s.svc\n", address.IP, endpoints.Name, endpoints.Namespace)
	}
	place("/etc/hosts", hosts)

	result := c.Client().Run(c.Ctx, sandbox.Command{Args: append([]string{"chroot", root, "/etcdpivot"}, container.Args...), Env: env})
	c.Expect(result, 0, "Saved")
	if strings.Contains(result.Stdout, fmt.Sprintf("from %s)", c.Leader().Address())) {
		c.T.Errorf("the job burdened the leader: %s", result.Stdout)
	}
}

func TestTheCronJobIsAcceptedAndTakesABackup(t *testing.T) {
	if *e2e.RaceBinary {
		t.Skip("with the race detector the binary is not static, and cannot run alone in a root")
	}
	recipient, identity := e2e.NewAgeKey(t)
	c := e2e.Start(t, sandbox.Options{Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule, func(cfg *api.Cluster) {
		cfg.Backup.Compress, cfg.Backup.Recipients = true, []string{recipient}
	})})
	c.Healthy()
	root := c.Path("pod")

	toVolume := api.CronJob{
		Schedule: "CRON_TZ=Europe/Paris 0 3 * * *", Keep: 1, Volume: api.BackupVolume{PersistentVolumeClaim: "backups"},
		NodeSelector: []string{"example.test/backups=true"}, Tolerations: []api.Toleration{{Key: "dedicated", Value: "backups", Effect: "NoSchedule"}},
	}
	runCronJob(c, toVolume, root, nil)
	toVolume.Volume = api.BackupVolume{HostPath: "/mnt/backups"}
	runCronJob(c, toVolume, root, nil)
	store := filepath.Join(root, "backups")
	kept := e2e.Printed[[]e2e.SnapshotReport](c, c.Etcdpivot(c.Ctx, "snapshot", "list", "--store", store, "-o", "json"))
	if len(kept) != 1 || !kept[0].Compressed || !kept[0].Encrypted {
		t.Errorf("the volume holds %+v, want one snapshot, compressed and encrypted", kept)
	}
	c.Expect(c.Etcdpivot(c.Ctx, "snapshot", "verify", "--store", store, "--identity", identity), 0, "is intact")

	server := s3server.StartOn(t, c.Nodes()[0])
	runCronJob(c, api.CronJob{Schedule: "@daily", Store: server.URL("etcd"), CredentialsSecret: "s3"}, root, server.Env())
	verify := []string{e2e.Binary, "snapshot", "verify", "--store", server.URL("etcd"), "--identity", identity}
	c.Expect(c.Client().Run(c.Ctx, sandbox.Command{Args: verify, Env: append(c.Client().Env(), server.Env()...)}), 0, "is intact")
}
