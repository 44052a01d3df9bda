package render

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

const toS3 = oneNode + `backup: {cronJob: {schedule: "@daily", store: "s3://backups/etcd", credentialsSecret: s3}}`

func TestTheCronJobInheritsNoPlacementOrVolume(t *testing.T) {
	job := strict[batchv1.CronJob](t, read(t, rendered(t, toS3).CronJob()))
	pod := job.Spec.JobTemplate.Spec.Template.Spec
	if pod.HostNetwork || pod.NodeSelector != nil || pod.Tolerations != nil || pod.Affinity != nil || len(pod.Volumes) != 1 || pod.Volumes[0].Secret == nil {
		t.Errorf("the pod has more than its certificate: %+v", pod)
	}
	if from := pod.Containers[0].EnvFrom; len(from) != 1 || from[0].SecretRef.Name != "s3" || *job.Spec.TimeZone != "Etc/UTC" {
		t.Errorf("its environment is from %v, and its time zone %s", from, *job.Spec.TimeZone)
	}
}

func TestTheCronJobGetsTheStoresCAAndProxy(t *testing.T) {
	root, err := pki.NewRoot("store")
	if err != nil {
		t.Fatal(err)
	}
	ca := string(pki.EncodeCerts(root.Cert()))
	out := rendered(t, oneNode+fmt.Sprintf(`backup: {s3: {caBundle: %q, proxy: "http://proxy:3128"}, cronJob: {schedule: "@daily", store: "s3://backups"}}`, ca))
	container := strict[batchv1.CronJob](t, read(t, out.CronJob())).Spec.JobTemplate.Spec.Template.Spec.Containers[0]
	if diff := cmp.Diff([]corev1.EnvVar{
		{Name: "AWS_CA_BUNDLE", Value: container.VolumeMounts[0].MountPath + "/s3-ca.crt"},
		{Name: "HTTPS_PROXY", Value: "http://proxy:3128"}, {Name: "HTTP_PROXY", Value: "http://proxy:3128"},
	}, container.Env) + cmp.Diff(ca, string(strict[corev1.Secret](t, read(t, out.CronJobSecret())).Data["s3-ca.crt"])); diff != "" {
		t.Error(diff)
	}
}

func TestTheCronJobKeepsTheUsersText(t *testing.T) {
	job := strict[batchv1.CronJob](t, read(t, rendered(t, oneNode+`backup:
  cronJob:
    schedule: CRON_TZ=Europe/Paris */5 3 * * *
    store: "/a: $(B) #c"
    volume: {hostPath: "/mnt/\"x\", y"}
    nodeSelector: [no=true, example.test/role=]
    tolerations: [{key: "null", value: "1"}, {operator: Exists, effect: NoExecute}]
`).CronJob()))
	pod := job.Spec.JobTemplate.Spec.Template.Spec
	container := pod.Containers[0]
	if diff := cmp.Diff(
		[]string{"Europe/Paris", "*/5 3 * * *", "/a: $(B) #c", `/mnt/"x", y`},
		[]string{*job.Spec.TimeZone, job.Spec.Schedule, container.VolumeMounts[1].MountPath, pod.Volumes[1].HostPath.Path},
	) + cmp.Diff(
		map[string]string{"no": "true", "example.test/role": ""}, pod.NodeSelector,
	) + cmp.Diff(
		[]corev1.Toleration{{Key: "null", Operator: "Equal", Value: "1"}, {Operator: "Exists", Effect: "NoExecute"}}, pod.Tolerations,
	); diff != "" {
		t.Error(diff)
	}
	if !slices.Contains(container.Args, "--store=/a: $$(B) #c") {
		t.Errorf("the kubelet would expand the store in %q", container.Args)
	}
}

func TestTheCronJobsSecretIsAClientsOnly(t *testing.T) {
	out := rendered(t, toS3)
	text := read(t, out.CronJobSecret())
	data := strict[corev1.Secret](t, text).Data
	pair, err := tls.X509KeyPair(data["tls.crt"], data["tls.key"])
	if err != nil || len(data) != 3 {
		t.Fatalf("the Secret has %d keys: %v", len(data), err)
	}
	root, err := pki.ReadCert(out.Admin().CAFile())
	if err != nil || string(pki.EncodeCerts(root)) != string(data["ca.crt"]) {
		t.Fatalf("the Secret has another root: %v", err)
	}
	chain, err := pki.Verify([]*x509.Certificate{pair.Leaf}, root, x509.ExtKeyUsageClientAuth)
	if err != nil {
		t.Fatal(err)
	}
	if id, err := pki.Identify(chain, "prod"); err != nil || id.Role != pki.RoleClient || !id.Leaf.Limits.SnapshotOnly {
		t.Errorf("its role is %s, and its limits are %+v (%v)", id.Role, id.Leaf.Limits, err)
	}
	// This is how stock etcd and the first release verify a client.
	roots := x509.NewCertPool()
	roots.AddCert(root)
	if _, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}); !errors.As(err, new(x509.UnhandledCriticalExtension)) {
		t.Errorf("a server that knows no limits says %v", err)
	}
	if info, err := os.Stat(out.CronJobSecret()); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("others may read it: %v, %v", info, err)
	}
	if read(t, rerendered(t, out, toS3).CronJobSecret()) != text {
		t.Error("a rerun changed the Secret")
	}
	if rerendered(t, out, oneNode); exists(out.CronJob()) || exists(out.CronJobSecret()) {
		t.Error("the files outlive the job's removal from the config")
	}
}

func TestTheCronJobsCertificateLastsAsLongAsTheRoot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := rendered(t, oneNode+"backup: {cronJob: {schedule: '0 3 * * *', volume: {persistentVolumeClaim: backups}}}")
		admin, err := bundle.Open(string(out.Admin()))
		if err != nil {
			t.Fatal(err)
		}
		warns := func() bool {
			return slices.ContainsFunc(admin.Certificates(), func(s pki.Summary) bool { return s.Kind == pki.KindCronJob && s.Problem != "" })
		}
		if time.Sleep(pki.AuthorityLifetime - 366*24*time.Hour); warns() {
			t.Error("it warns a year before the root ends")
		}
		if time.Sleep(337 * 24 * time.Hour); !warns() {
			t.Error("it does not warn 29 days ahead")
		}
	})
}
