package problem

// The problems of an install, an upgrade or a migration that has not ended.
var (
	InstallUnfinished = declare(Kind{
		Code: "InstallUnfinished", Alert: "EtcdpivotInstallStuck", Passes: true,
		Cause: "The install has not reached `Complete`. It usually waits for a node, or for a kubeconfig.",
		Cure:  `read what it waits for in "etcdpivot status", and keep the bootstrap host until the install is complete`,
	})
	HandOverHeld = declare(Kind{
		Code: "HandOverHeld", Alert: "EtcdpivotInstallStuck",
		Cause: "`bootstrap.removal` is `Manual`, so the bootstrap member stays until you release it.",
		Cure:  `run "etcdpivot release" to go on without the bootstrap member`,
	})
	_ = declare(Kind{
		Code: "StepFailing", Alert: "EtcdpivotStepsFailing",
		Cause: "The leader has retried one kind of step for 15 minutes. `status` shows the error, and the leader logs it as \"Step put off\".",
		Cure:  `run "etcdpivot doctor", which finds the usual causes: a blocked port or a full disk`,
	})
	RolledBack = declare(Kind{
		Code: "RolledBack", Alert: "EtcdpivotRolloutRolledBack",
		Cause: "A new image or setting did not work on one node, so the config went back. Any `apply` clears this.",
		Cure:  `load a working image on every node, or correct the setting, and run "etcdpivot apply" again`,
	})
	Outdated = declare(Kind{
		Code: "Outdated", Alert: "EtcdpivotRolloutStuck", Passes: true,
		Cause: "A rollout or a change of the members has not ended. It may wait for a member, a cordon, a snapshot or an alarm.",
		Cure:  `if this lasts, read what it waits for in "etcdpivot status"`,
	})
	Adopting = declare(Kind{
		Code: "Adopting", Alert: "EtcdpivotRolloutStuck",
		Cause: "An adoption has not ended. Until it does, etcdpivot repairs nothing and takes no snapshot.",
		Cure:  `run "etcdpivot install" on each node that has not been taken over`,
	})
	Ejecting = declare(Kind{
		Code: "Ejecting", Alert: "EtcdpivotRolloutStuck",
		Cause: "An ejection has not ended. Until the first node is handed back, `etcdpivot eject --cancel` undoes it.",
		Cure:  `run "etcdpivot eject" on {each node that has not been handed back}`,
	})
	_ = declare(Kind{
		Code: "StandbyWaiting", Alert: "EtcdpivotStandbyWaiting",
		Cause: "A machine joined six hours ago when every place was taken, and is still a learner. No other machine can join meanwhile.",
		Cure:  `run "etcdpivot leave" for the node that it replaces, or for the standby; if you keep a standby on purpose, silence the alert`,
	})
	GatewayOutdated = declare(Kind{
		Code:  "GatewayOutdated",
		Cause: "A gateway runs an older release than every host.",
		Cure:  `run "etcdpivot gateway replace" there`,
	})
)

// The problems of publishing the Endpoints.
var (
	NoAPIAccess = declare(Kind{
		Code: "NoAPIAccess", Alert: "EtcdpivotNotPublished",
		Cause: "A host cannot use the Kubernetes API. If none can, the Endpoints may send clients to a member that has gone.",
		Cure:  `give one host a working kubeconfig, with publish.kubeconfig or --kubeconfig; if nothing needs the Endpoints, run "etcdpivot unpublish"`,
	})
	PublishFailing = declare(Kind{
		Code: "PublishFailing", Alert: "EtcdpivotNotPublished",
		Cause: "The API refuses the Endpoints, for instance because someone else owns an object of that name.",
		Cure:  `fix the error that the API gives; if nothing needs the Endpoints, run "etcdpivot unpublish"`,
	})
	PublishForbidden = declare(Kind{
		Code: "PublishForbidden", Alert: "EtcdpivotNotPublished",
		Cause: "The kubeconfig lacks a permission.",
		Cure:  "apply the rendered manifests/rbac.yaml, and use a kubeconfig of the group {etcdpivot:publishers}",
	})
)

// The problems of certificates.
var (
	LeafInvalid = declare(Kind{
		Code: "LeafInvalid", Alert: "EtcdpivotCertificateNotRenewed",
		Cause: "A certificate that the host renews by itself is invalid, or overdue. When it expires, the host or its kube-apiserver is locked out.",
		Cure:  "start the host's agent, which issues it again; keep its bundle writable and its clock right",
	})
	RootExpires = declare(Kind{
		Code: "RootExpires", Alert: "EtcdpivotAuthorityExpiresSoon",
		Cause: "The root CA expires within a year. Rotating it needs no outage.",
		Cure:  `run "etcdpivot certs rotate --root" with the admin bundle`,
	})
	IssuerExpires = declare(Kind{
		Code: "IssuerExpires", Alert: "EtcdpivotAuthorityExpiresSoon",
		Cause: "A host's issuer expires within a year.",
		Cure:  `run "etcdpivot certs rotate --issuers" with the admin bundle`,
	})
	IssuerExpired = declare(Kind{
		Code:  "IssuerExpired",
		Cause: "A host's issuer has expired, so nobody can reach the host.",
		Cure:  `run "etcdpivot render" again, and install the host's bundle`,
	})
	IssuerInvalid = declare(Kind{
		Code:  "IssuerInvalid",
		Cause: "A host's issuer cannot be read, or is not the root's.",
		Cure:  `write a new bundle with "etcdpivot apply --reissue", and install it`,
	})
	AdminExpires = declare(Kind{
		Code:  "AdminExpires",
		Cause: "The admin certificate is invalid, or expires within a year.",
		Cure:  `run "etcdpivot certs rotate --admin"`,
	})
	CronJobCertificateExpires = declare(Kind{
		Code:  "CronJobCertificateExpires",
		Cause: "The backup CronJob's certificate expires within 30 days.",
		Cure:  `run "etcdpivot render" again, and apply manifests/backup-secret.yaml`,
	})
	PublisherCertificateExpires = declare(Kind{
		Code: "PublisherCertificateExpires", Alert: "EtcdpivotPublisherCertificateExpiresSoon",
		Cause: "The certificate in the host's kubeconfig expires within 30 days, and the host cannot get a token instead; its log says why. " +
			"After that it cannot update the Endpoints, but etcd keeps serving.",
		Cure: `apply the rendered manifests/rbac.yaml, or replace the kubeconfig that the host publishes with, for instance by "kubeadm kubeconfig user"`,
	})
	_ = declare(Kind{
		Code: "RotationUnfinished", Alert: "EtcdpivotRootRotationUnfinished",
		Cause: "The root is being rotated. Until that is finished, whoever has the old key can pose as a member, " +
			"and `certs rotate --issuers` and `eject` are refused.",
		Cure: `run "etcdpivot certs rotate --root" to its end, restart the clients, and run "etcdpivot certs rotate --root --finish"`,
	})
	RotationMissed = declare(Kind{
		Code:  "RotationMissed",
		Cause: "A host does not have the cluster's root.",
		Cure:  `if it was off while the root was replaced, see "A host that was off" in docs/operate/rotation.md`,
	})
	_ = declare(Kind{
		Code: "CertificatesRefused", Alert: "EtcdpivotCertificatesRefused",
		Cause: "Something keeps connecting with a certificate that is expired, revoked, from another root, or not meant for that port. " +
			"The nodes' audit trail has its name, its address and the reason, in the lines with `result=\"Refused\"`.",
		Cure: `give a consumer a new certificate with "etcdpivot certs issue", and switch off a host that has been removed; ` +
			"if the caller is not yours, see docs/operate/rotation.md",
	})
)
