package api_test

import (
	"errors"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func TestParseStore(t *testing.T) {
	for text, want := range map[string]api.Store{
		"/mnt/a%20b#c?d":                  {Dir: "/mnt/a%20b#c?d"},
		"here/s3://x":                     {Dir: "here/s3://x"},
		"file:///mnt/a%20b@c":             {Dir: "/mnt/a b@c"},
		"file://localhost/mnt":            {Dir: "/mnt"},
		"s3://backups?addressing=virtual": {Bucket: "backups", Addressing: api.AddressingVirtual},
		"s3://backups":                    {Bucket: "backups"},
		"S3://backups/a b/me@12:00/":      {Bucket: "backups", Prefix: "a b/me@12:00"},
		"s3://backups/etcd?endpoint=http://[::1]:9000&region=eu-1": {Bucket: "backups", Prefix: "etcd", Endpoint: "http://[::1]:9000", Region: "eu-1"},
	} {
		if got, err := api.ParseStore(text); err != nil || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestBackupProblemsNameTheCureAndNoSecret(t *testing.T) {
	key, err := age.GenerateX25519Identity()
	hybrid, hybridErr := age.GenerateHybridIdentity()
	if err := errors.Join(err, hybridErr); err != nil {
		t.Fatal(err)
	}
	const secret = "Hunter2"
	job := func(fields string) string { return `cronJob: {schedule: "@daily", ` + fields + "}" }
	claimed := func(fields string) string { return job("volume: {persistentVolumeClaim: b}, " + fields) }
	for _, c := range []struct{ backup, field, says string }{
		{`store: "gs://id:Hunter2@b"`, "store", "gs:// is not a kind of store"},
		{`store: "s3://id:Hunter2@backups"`, "store", "holds credentials"},
		{`store: "s3://id:1/Hunter2@backups"`, "store", "holds credentials"},
		{`store: "s3://backups?endpoint=https://id:Hunter2@host"`, "store", "holds credentials"},
		{`store: "s3://backups?secretKey=Hunter2"`, "store", "other than endpoint, region and addressing"},
		{`store: "s3://backups?addressing=Hunter2"`, "store", "addressing=virtual"},
		{`store: "s3://backups/%Hunter2"`, "store", "%25"},
		{`store: "s3://backups/a#b"`, "store", "%23"},
		{`store: "s3://host:9000/backups"`, "store", "?endpoint="},
		{`store: "s3://backups?endpoint=ftp://host"`, "store", "https://HOST:PORT"},
		{`store: "s3:/backups"`, "store", `lacks the "//"`},
		{`store: "file://mnt/backups"`, "store", "three slashes"},
		{`store: backups`, "store", "absolute path"},
		{`store: "file:///var/lib/etcdpivot/b"`, "store", "overlaps a data directory"},
		{"recipients: [" + key.Recipient().String() + ", " + key.String() + "]", "recipients", "recipient 2 is a private key"},
		{"recipients: [age1Hunter2]", "recipients", "not an age public key"},
		{"recipients: [" + key.Recipient().String() + ", " + hybrid.Recipient().String() + "]", "recipients", "one kind"},
		{"s3: {caBundle: /etc/ssl/ca.crt}", "s3.caBundle", "text of the PEM file"},
		{`s3: {caBundle: "-----BEGIN PRIVATE KEY-----\nHunter2"}`, "s3.caBundle", "holds a private key"},
		{"s3: {caBundle: " + strings.Repeat("x", 65<<10) + "}", "s3.caBundle", "is larger than"},
		{`s3: {proxy: "http://me:Hunter2@proxy:3128"}`, "s3.proxy", "holds credentials"},
		{`s3: {proxy: "proxy:3128"}`, "s3.proxy", "http://HOST:PORT"},
		{`s3: {proxy: "http://proxy/Hunter2"}`, "s3.proxy", "http://HOST:PORT"},
		{"schedule: hourly", "schedule", "five cron fields"},
		{"cronJob: {keep: 3}", "cronJob.schedule", "is missing"},
		{job("keep: 3"), "cronJob.store", "is missing"},
		{job("store: /b"), "cronJob.volume", "vanish with the pod"},
		{job(`store: "s3://id:Hunter2@backups"`), "cronJob.store", "holds credentials"},
		{job(`store: "s3://backups", credentialsSecret: Hunter2`), "cronJob.credentialsSecret", "not a Secret's name"},
		{job("volume: {hostPath: /b}"), "cronJob.nodeSelector", "is missing"},
		{job("volume: {hostPath: /var/lib/etcdpivot}, nodeSelector: [a=b]"), "cronJob.volume.hostPath", "overlaps a data directory"},
		{job("volume: {hostPath: /b, persistentVolumeClaim: b}"), "cronJob.volume", "keep one"},
		{job("volume: {persistentVolumeClaim: B}"), "cronJob.volume.persistentVolumeClaim", "lower-case"},
		{claimed(`store: "s3://backups"`), "cronJob.volume", "of no use"},
		{claimed("store: /etc"), "cronJob.store", "its certificate"},
		{claimed("nodeSelector: [a]"), "cronJob.nodeSelector[0]", "KEY=VALUE"},
		{claimed("nodeSelector: [a=b, a=c]"), "cronJob.nodeSelector[1]", "keep one"},
		{claimed("tolerations: [{value: a}]"), "cronJob.tolerations[0].key", "operator: Exists"},
		{claimed("tolerations: [{key: a, effect: Never}]"), "cronJob.tolerations[0].effect", "NoSchedule"},
		{claimed("tolerations: [{key: a, operator: Exists, value: b}]"), "cronJob.tolerations[0].value", "remove one"},
		{claimed("keep: 1") + "}\npublish: {enabled: false", "cronJob", "publish.enabled"},
	} {
		_, err := read(minimal + "backup: {" + c.backup + "}\n")
		problems, _ := errors.AsType[api.Problems](err)
		if len(problems) != 1 || problems[0].Field != "backup."+c.field || !strings.Contains(problems[0].Message, c.says) {
			t.Errorf("%s: got %v; want %q for %s", c.backup, err, c.says, c.field)
		} else if strings.Contains(err.Error(), secret) || strings.Contains(err.Error(), key.String()) {
			t.Errorf("a secret is repeated: %v", err)
		}
	}
}

func TestTheCronJobsDefaultsReadBack(t *testing.T) {
	c := mustRead(t, minimal+`backup: {keep: 9, cronJob: {schedule: "@daily", volume: {persistentVolumeClaim: b}, tolerations: [{operator: Exists}]}}`)
	if job := c.Backup.CronJob; job.Keep != 9 || job.Store != "/backups" {
		t.Errorf("got %+v", job)
	}
	roundTrip(t, c, api.ForInstall)
}

func TestTheCronJobNeedsNoSecretForS3(t *testing.T) {
	roundTrip(t, mustRead(t, minimal+`backup: {cronJob: {schedule: "@daily", store: "s3://backups"}}`), api.ForInstall)
}

func FuzzParseStore(f *testing.F) {
	for _, seed := range []string{"/dir", "file:///a%20b", "s3://bucket/a/?endpoint=https://s3.example.test:9000&region=x", "s3://id:se/cret@bucket"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if store, err := api.ParseStore(text); err == nil && (store.Dir == "") == (store.Bucket == "") {
			t.Errorf("%q is read as %+v, which is not one place", text, store)
		}
	})
}
