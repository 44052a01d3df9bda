package render

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const caKey, s3CAKey = "ca.crt", "s3-ca.crt"

// CronJobClientName is the name in the certificate of the backup CronJob.
const CronJobClientName = "backup"

// CronJob is the manifest of the optional job that takes backups from outside the members.
func (o Out) CronJob() string { return filepath.Join(string(o), "manifests", "backup-cronjob.yaml") }

// CronJobSecret holds that job's client certificate and its key.
func (o Out) CronJobSecret() string {
	return filepath.Join(string(o), "manifests", "backup-secret.yaml")
}

// writeCronJob gives the job a certificate that can take snapshots and nothing else.
// The root signs it, so that it outlives any one host. Nothing could renew it, so it lasts as long as a root.
func (o Out) writeCronJob(root pki.Pair, cfg *api.Cluster) error {
	if cfg.Backup.CronJob.Schedule == "" {
		for _, stale := range []string{o.CronJob(), o.CronJobSecret()} {
			if err := os.Remove(stale); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	}
	files := o.Admin().CronJobClient()
	client, err := files.Ensure(root, pki.Consumer(CronJobClientName, pki.AuthorityLifetime, state.Limits{SnapshotOnly: true}))
	if err != nil {
		return err
	}
	key, err := os.ReadFile(files.Key)
	if err != nil {
		return err
	}
	content := corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: cfg.CronJobName(), Namespace: cfg.Publish.Namespace},
		Type:       corev1.SecretTypeTLS,
		Data:       map[string][]byte{caKey: pki.EncodeCerts(root.Cert()), corev1.TLSCertKey: pki.EncodeCerts(client.Chain...), corev1.TLSPrivateKeyKey: key},
	}
	if ca := cfg.Backup.S3.CABundle; ca != "" {
		content.Data[s3CAKey] = []byte(ca)
	}
	secret, err := yaml.Marshal(content)
	if err != nil {
		return err
	}
	// The public file comes first, since the first one sets the directory's mode.
	if err := writeTemplate(o.CronJob(), "backup-cronjob.yaml", view{Cluster: cfg}); err != nil {
		return err
	}
	note := fmt.Sprintf("# This can take snapshots, which hold all of etcd's data. It is valid until %s, or until it is revoked or the root is replaced.\n", client.Cert().NotAfter.Format(time.DateOnly))
	return atomicfile.Write(o.CronJobSecret(), append([]byte(note), secret...), atomicfile.Secret)
}

type zonedSchedule struct{ Zone, Fields string }

// CronJobSchedule splits the time zone from the schedule, because Kubernetes refuses one inside a schedule.
func (v view) CronJobSchedule() zonedSchedule {
	schedule := string(v.Backup.CronJob.Schedule)
	first, rest, _ := strings.Cut(schedule, " ")
	if _, zone, zoned := strings.Cut(first, "TZ="); zoned {
		return zonedSchedule{zone, strings.TrimSpace(rest)}
	}
	return zonedSchedule{"Etc/UTC", schedule}
}

type nodeLabel struct{ Key, Value string }

func (v view) CronJobNodeSelector() (labels []nodeLabel) {
	for _, label := range v.Backup.CronJob.NodeSelector {
		key, value, _ := strings.Cut(label, "=")
		labels = append(labels, nodeLabel{key, value})
	}
	return labels
}

func (v view) CronJobCertificates() string { return api.CronJobCertificates }
func (v view) CronJobDir() string          { return api.Backup{Store: v.Backup.CronJob.Store}.Dir() }

// CronJobEnv passes backup.s3 on. The job's connection to etcd never takes a proxy.
func (v view) CronJobEnv() (env []corev1.EnvVar) {
	if v.Backup.S3.CABundle != "" {
		env = append(env, corev1.EnvVar{Name: "AWS_CA_BUNDLE", Value: path.Join(api.CronJobCertificates, s3CAKey)})
	}
	if proxy := v.Backup.S3.Proxy; proxy != "" {
		env = append(env, corev1.EnvVar{Name: "HTTPS_PROXY", Value: proxy}, corev1.EnvVar{Name: "HTTP_PROXY", Value: proxy})
	}
	return env
}

func (v view) CronJobArgs() []string {
	args := []string{
		"snapshot", "save", "--cluster=" + v.Name,
		fmt.Sprintf("--endpoint=%s.%s.svc:%d", v.Publish.Name, v.Publish.Namespace, v.Ports.Client),
		"--cacert=" + path.Join(api.CronJobCertificates, caKey),
		"--cert=" + path.Join(api.CronJobCertificates, corev1.TLSCertKey),
		"--key=" + path.Join(api.CronJobCertificates, corev1.TLSPrivateKeyKey),
		"--store=" + v.Backup.CronJob.Store, fmt.Sprintf("--keep=%d", v.Backup.CronJob.Keep),
		fmt.Sprintf("--keep-daily=%d", v.Backup.Daily()), fmt.Sprintf("--keep-weekly=%d", v.Backup.Weekly()),
	}
	if v.Backup.Compress {
		args = append(args, "--compress")
	}
	for _, recipient := range v.Backup.Recipients {
		args = append(args, "--recipient="+recipient)
	}
	return args
}
