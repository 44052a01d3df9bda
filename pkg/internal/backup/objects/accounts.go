package objects

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const defaultAccount = "default"

// accountRules skips a default account that nobody has changed. Its controller makes it as soon as the namespace
// exists, and a client-side apply that loses that race fails. Admission waits for it on behalf of a Pod.
func accountRules(o *object, account *corev1.ServiceAccount) fate {
	for i := range account.Secrets {
		referByName(&account.Secrets[i])
	}
	settings := len(account.Labels) + len(account.Annotations) + len(account.Finalizers) +
		len(account.Secrets) + len(account.ImagePullSecrets)
	if account.Name != defaultAccount || settings > 0 || account.AutomountServiceAccountToken != nil {
		return wanted
	}
	// Nothing waits for it on behalf of a token.
	for secret := range list[*corev1.Secret](o.cluster, secretsDir, account.Namespace) {
		if secret.Type == corev1.SecretTypeServiceAccountToken && secret.Annotations[corev1.ServiceAccountNameKey] == defaultAccount {
			return wanted
		}
	}
	// A control plane that runs no Pods of its own may have that controller switched off.
	return derivedIf(o.cluster.has(accountsDir, metav1.NamespaceSystem, defaultAccount))
}

// secretRules empties a token Secret, which Kubernetes then fills. The old token is valid only for the old account's UID.
func secretRules(o *object, secret *corev1.Secret) fate {
	if secret.Type == corev1.SecretTypeServiceAccountToken {
		o.dropAnnotations(corev1.ServiceAccountUIDKey)
		delete(secret.Labels, "kubernetes.io/legacy-token-last-used")
		for _, key := range []string{corev1.ServiceAccountTokenKey, corev1.ServiceAccountRootCAKey, corev1.ServiceAccountNamespaceKey} {
			delete(secret.Data, key)
		}
	}
	return wanted
}

// clusterRoleRules leaves an aggregated role's rules to the controller that collects them.
func clusterRoleRules(_ *object, role *rbacv1.ClusterRole) fate {
	if role.AggregationRule != nil {
		role.Rules = nil
	}
	return wanted
}
